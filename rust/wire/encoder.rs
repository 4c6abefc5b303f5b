//! Python values to bytes, in one pass, in the order of each dict's keys.
//!
//! Only exact reads of built-in types are used, so no Python code runs and no dict can change while it is walked.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

use super::raw::{self, DELIMITED};
use super::schema::{Field, Kind, Message, Schema, Shape};
use super::{MAX_DEPTH, WireError};

/// What is wrong with a value. It never quotes a string, which could be a secret.
enum Fault {
    /// Not yet tied to a field.
    Bare(String),
    /// With the innermost message and field named.
    Located(String),
}

type Outcome<T = ()> = Result<T, Fault>;

pub fn encode(schema: &Schema, message: &Message, value: &Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
    let mut encoder = Encoder { schema, out: Vec::with_capacity(1024), depth: 0 };
    match encoder.message(message, value) {
        Ok(()) => Ok(encoder.out),
        Err(Fault::Bare(cause)) => Err(WireError::new_err(format!("{}: {cause}", message.name))),
        Err(Fault::Located(text)) => Err(WireError::new_err(text)),
    }
}

struct Encoder<'s> {
    schema: &'s Schema,
    out: Vec<u8>,
    depth: usize,
}

impl Encoder<'_> {
    fn message(&mut self, message: &Message, value: &Bound<'_, PyAny>) -> Outcome {
        let dict = value.cast::<PyDict>().map_err(|_| expected("a dict", value))?;
        if self.depth == MAX_DEPTH {
            return Err(Fault::Bare("nested too deeply".into()));
        }
        self.depth += 1;
        let mut oneofs = Vec::new();
        for (key, value) in dict {
            let name = key.cast::<PyString>().ok().and_then(|key| key.to_str().ok());
            let name = name.ok_or_else(|| expected("str keys", &key))?;
            let locate = |cause: &str| Fault::Located(format!("{}.{name}: {cause}", message.name));
            let field =
                message.fields.iter().find(|field| field.name == name).ok_or_else(|| locate("no such field"))?;
            if value.is_none() {
                continue;
            }
            if let Some(oneof) = &field.oneof {
                if oneofs.contains(&oneof) {
                    return Err(locate(&format!("another member of {oneof} is set")));
                }
                oneofs.push(oneof);
            }
            self.field(field, &value).map_err(|fault| match fault {
                Fault::Bare(cause) => locate(&cause),
                located => located,
            })?;
        }
        self.depth -= 1;
        Ok(())
    }

    fn field(&mut self, field: &Field, value: &Bound<'_, PyAny>) -> Outcome {
        match field.shape {
            Shape::Plain => self.single(field.number, field.kind, value, false),
            Shape::Optional => self.single(field.number, field.kind, value, true),
            Shape::Repeated => match (value.cast::<PyList>(), value.cast::<PyTuple>()) {
                (Ok(list), _) => self.repeated(field, list.iter()),
                (_, Ok(tuple)) => self.repeated(field, tuple.iter()),
                _ => match (value.cast::<PyDict>(), self.paired(field.kind)) {
                    (Ok(pairs), Some(kind)) => self.map(field.number, kind, pairs),
                    _ => Err(expected("a list or tuple", value)),
                },
            },
            Shape::Map => self.map(field.number, field.kind, value.cast().map_err(|_| expected("a dict", value))?),
        }
    }

    /// For a message of `key` and `value`, the kind of that value. A list of those is a map on the wire.
    fn paired(&self, kind: Kind) -> Option<Kind> {
        let Kind::Message(index) = kind else { return None };
        let [key, value] = self.schema.messages[index].fields.as_slice() else { return None };
        ((key.number, &*key.name, value.number, &*value.name) == (1, "key", 2, "value")).then_some(value.kind)
    }

    fn map(&mut self, number: u32, kind: Kind, pairs: &Bound<'_, PyDict>) -> Outcome {
        for (key, item) in pairs {
            let start = raw::open(&mut self.out, number);
            self.single(1, Kind::String, &key, true)?;
            self.single(2, kind, &item, true)?;
            raw::close(&mut self.out, start);
        }
        Ok(())
    }

    fn repeated<'py>(&mut self, field: &Field, mut items: impl ExactSizeIterator<Item = Bound<'py, PyAny>>) -> Outcome {
        if field.kind.wire_type() == DELIMITED || items.len() == 0 {
            return items.try_for_each(|item| self.single(field.number, field.kind, &item, true));
        }
        let start = raw::open(&mut self.out, field.number);
        for item in items {
            let bits = self.bits(field.kind, &item)?;
            self.put_bits(field.kind, bits);
        }
        raw::close(&mut self.out, start);
        Ok(())
    }

    fn single(&mut self, number: u32, kind: Kind, value: &Bound<'_, PyAny>, keep_zero: bool) -> Outcome {
        match kind {
            Kind::Message(index) => {
                let start = raw::open(&mut self.out, number);
                self.message(&self.schema.messages[index], value)?;
                raw::close(&mut self.out, start);
            }
            Kind::String | Kind::Bytes => {
                let bytes = text(value)?;
                if keep_zero || !bytes.is_empty() {
                    raw::put_tag(&mut self.out, number, DELIMITED);
                    raw::put_varint(&mut self.out, bytes.len() as u64);
                    self.out.extend_from_slice(bytes);
                }
            }
            _ => {
                let bits = self.bits(kind, value)?;
                if keep_zero || bits != 0 {
                    raw::put_tag(&mut self.out, number, kind.wire_type());
                    self.put_bits(kind, bits);
                }
            }
        }
        Ok(())
    }

    fn put_bits(&mut self, kind: Kind, bits: u64) {
        match kind {
            Kind::Double => self.out.extend_from_slice(&bits.to_le_bytes()),
            _ => raw::put_varint(&mut self.out, bits),
        }
    }

    /// A number, bool or enum as the 64 bits that go on the wire.
    fn bits(&self, kind: Kind, value: &Bound<'_, PyAny>) -> Outcome<u64> {
        if kind == Kind::Bool {
            return value.cast::<PyBool>().map(|flag| u64::from(flag.is_true())).map_err(|_| expected("a bool", value));
        }
        if let (Kind::Enum(index), Ok(name)) = (kind, value.cast::<PyString>()) {
            let name = name.to_string_lossy();
            let found = self.schema.enums[index].values.iter().find(|value| value.1 == name);
            return found.map(|value| value.0 as u64).ok_or_else(|| Fault::Bare(format!("no enum value {name:?}")));
        }
        if let (Kind::Double, Ok(float)) = (kind, value.cast::<PyFloat>()) {
            return Ok(float.value().to_bits());
        }
        if !value.is_instance_of::<PyInt>() || value.is_instance_of::<PyBool>() {
            return Err(expected(if matches!(kind, Kind::Enum(_)) { "a str or an int" } else { "a number" }, value));
        }
        let (bits, range) = match kind {
            Kind::Double => (value.extract::<i64>().map(|n| (n as f64).to_bits()), "int64"),
            Kind::Int64 => (value.extract::<i64>().map(|n| n as u64), "int64"),
            Kind::Uint32 => (value.extract::<u32>().map(u64::from), "uint32"),
            Kind::Uint64 => (value.extract::<u64>(), "uint64"),
            _ => (value.extract::<i32>().map(|n| n as u64), "int32"),
        };
        bits.map_err(|_| Fault::Bare(format!("out of range for {range}")))
    }
}

fn text<'a>(value: &'a Bound<'_, PyAny>) -> Outcome<&'a [u8]> {
    if let Ok(string) = value.cast::<PyString>() {
        return string.to_str().map(str::as_bytes).map_err(|_| Fault::Bare("the str has no UTF-8 form".into()));
    }
    value.cast::<PyBytes>().map(|bytes| bytes.as_bytes()).map_err(|_| expected("a str or bytes", value))
}

#[cold]
fn expected(what: &str, value: &Bound<'_, PyAny>) -> Fault {
    let actual = value.get_type().name().map(|name| name.to_string()).unwrap_or_default();
    Fault::Bare(format!("expected {what}, not {actual}"))
}
