//! The schema notation, and the tables made from it.
//!
//! A declaration starts at a line's first column and goes on over indented lines. `#` starts a comment.
//!
//! ```text
//! package example.v1
//! enum Colour RED GREEN 7=BLUE
//! Shape name:string colour:Colour 9=sides:[int32] labels:{string} weight:double? file:string?source url:string?source
//! ```
//!
//! Enum values count up from 0 and fields from 1; `N=` jumps to another number. `[T]` is repeated, `{T}` a map with
//! string keys, `T?` a proto3 optional, and `T?name` a member of the oneof `name`. A type is a scalar, or an enum or
//! message by its name in this package or its full name.

use foldhash::HashMap;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString};

use super::raw;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Bool,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Double,
    String,
    Bytes,
    /// An index into `Schema::enums`.
    Enum(usize),
    /// An index into `Schema::messages`.
    Message(usize),
}

impl Kind {
    pub fn wire_type(self) -> u8 {
        match self {
            Self::String | Self::Bytes | Self::Message(_) => raw::DELIMITED,
            Self::Double => raw::FIXED64,
            _ => raw::VARINT,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Plain,
    /// Zero differs from absent: a proto3 optional or a member of a oneof.
    Optional,
    Repeated,
    Map,
}

pub struct Field {
    pub name: String,
    pub number: u32,
    pub kind: Kind,
    pub shape: Shape,
    pub oneof: Option<String>,
}

pub struct Message {
    pub name: String,
    pub fields: Vec<Field>,
    /// Made on first decode: each field's interned key, and a dict of the defaults to copy.
    pub template: PyOnceLock<(Vec<Py<PyString>>, Py<PyDict>)>,
}

impl Message {
    /// The field with this number, and its index.
    #[inline]
    pub fn numbered(&self, number: u32) -> Option<(usize, &Field)> {
        let guess = (number as usize).wrapping_sub(1);
        match self.fields.get(guess) {
            Some(field) if field.number == number => Some((guess, field)),
            _ => self.fields.iter().enumerate().find(|(_, field)| field.number == number),
        }
    }
}

pub struct Enum {
    pub values: Vec<(i32, String)>,
}

impl Enum {
    pub fn name(&self, number: i32) -> Option<&str> {
        self.values.iter().find(|value| value.0 == number).map(|value| value.1.as_str())
    }
}

#[derive(Default)]
pub struct Schema {
    pub messages: Vec<Message>,
    pub enums: Vec<Enum>,
    kinds: HashMap<String, Kind>,
}

impl Schema {
    pub fn message(&self, name: &str) -> Option<&Message> {
        match self.kinds.get(name)? {
            Kind::Message(index) => self.messages.get(*index),
            _ => None,
        }
    }

    pub fn parse(sources: &[&str]) -> Result<Self, String> {
        let mut schema = Self::default();
        // Fields are read last, since they may name types that are declared after them.
        let mut bodies = Vec::new();
        for source in sources {
            let mut package = "";
            for words in declarations(source) {
                let (name, kind) = match words.as_slice() {
                    ["package", name] => {
                        package = name;
                        continue;
                    }
                    ["enum", name, values @ ..] => {
                        let values = numbered(values, 0)?.into_iter().map(|(n, name)| (n, name.to_owned()));
                        schema.enums.push(Enum { values: values.collect() });
                        (format!("{package}.{name}"), Kind::Enum(schema.enums.len() - 1))
                    }
                    [name, fields @ ..] => {
                        let name = format!("{package}.{name}");
                        bodies.push((package, name.clone(), numbered(fields, 1)?));
                        (name, Kind::Message(bodies.len() - 1))
                    }
                    [] => continue,
                };
                if schema.kinds.insert(name.clone(), kind).is_some() {
                    return Err(format!("{name} is declared twice"));
                }
            }
        }
        for (package, name, words) in bodies {
            let mut fields: Vec<Field> = Vec::with_capacity(words.len());
            for (number, word) in words {
                let field = schema.field(package, number, word).map_err(|cause| format!("{name}: {word}: {cause}"))?;
                if fields.iter().any(|other| other.number == field.number || other.name == field.name) {
                    return Err(format!("{name}: {word}: its name or number is taken"));
                }
                fields.push(field);
            }
            schema.messages.push(Message { name, fields, template: PyOnceLock::new() });
        }
        Ok(schema)
    }

    fn field(&self, package: &str, number: i32, word: &str) -> Result<Field, &'static str> {
        let number = u32::try_from(number).ok().filter(|n| (1..1 << 29).contains(n)).ok_or("bad field number")?;
        let (name, written) = word.split_once(':').ok_or("expected name:type")?;
        let between = |open, close| written.strip_prefix(open).and_then(|rest: &str| rest.strip_suffix(close));
        let (element, shape, oneof) = if let Some(element) = between('[', ']') {
            (element, Shape::Repeated, "")
        } else if let Some(element) = between('{', '}') {
            (element, Shape::Map, "")
        } else if let Some((element, oneof)) = written.split_once('?') {
            (element, Shape::Optional, oneof)
        } else {
            (written, Shape::Plain, "")
        };
        let kind = match element {
            "bool" => Kind::Bool,
            "int32" => Kind::Int32,
            "int64" => Kind::Int64,
            "uint32" => Kind::Uint32,
            "uint64" => Kind::Uint64,
            "double" => Kind::Double,
            "string" => Kind::String,
            "bytes" => Kind::Bytes,
            _ => {
                let local = self.kinds.get(&format!("{package}.{element}"));
                *local.or_else(|| self.kinds.get(element)).ok_or("unknown type")?
            }
        };
        Ok(Field { name: name.to_owned(), number, kind, shape, oneof: (!oneof.is_empty()).then(|| oneof.to_owned()) })
    }
}

/// The words of each declaration.
fn declarations(source: &str) -> Vec<Vec<&str>> {
    let mut all: Vec<Vec<&str>> = Vec::new();
    for line in source.lines() {
        let words = line.split('#').next().unwrap_or_default().split_whitespace();
        match all.last_mut() {
            Some(last) if line.starts_with(' ') => last.extend(words),
            _ => all.push(words.collect()),
        }
    }
    all
}

fn numbered<'a>(words: &[&'a str], mut next: i32) -> Result<Vec<(i32, &'a str)>, String> {
    let mut all = Vec::with_capacity(words.len());
    for word in words {
        let (number, rest) = match word.split_once('=') {
            Some((number, rest)) => (number.parse().map_err(|_| format!("{word}: bad number"))?, rest),
            None => (next, *word),
        };
        all.push((number, rest));
        next = number.saturating_add(1);
    }
    Ok(all)
}
