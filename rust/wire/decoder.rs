//! Bytes to Python values. Each message starts as a copy of a dict of its defaults, and fields are merged into it.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString};

use super::raw::{self, DELIMITED, Reader, Value};
use super::schema::{Field, Kind, Message, Schema, Shape};
use super::{MAX_DEPTH, WireError};

pub fn decode<'py>(py: Python<'py>, schema: &Schema, message: &Message, data: &[u8]) -> PyResult<Bound<'py, PyDict>> {
    Decoder { py, schema, depth: 0 }.fresh(message, data)
}

#[derive(Clone, Copy)]
struct Decoder<'s, 'py> {
    py: Python<'py>,
    schema: &'s Schema,
    depth: usize,
}

impl<'py> Decoder<'_, 'py> {
    fn template(self, message: &Message) -> PyResult<&(Vec<Py<PyString>>, Py<PyDict>)> {
        message.template.get_or_try_init(self.py, || {
            let (mut keys, defaults) = (Vec::new(), PyDict::new(self.py));
            for field in &message.fields {
                let key = PyString::intern(self.py, &field.name);
                let scalar = field.shape == Shape::Plain && !matches!(field.kind, Kind::Message(_));
                defaults.set_item(&key, if scalar { self.value(field.kind, zero(field.kind))? } else { None })?;
                keys.push(key.unbind());
            }
            Ok((keys, defaults.unbind()))
        })
    }

    fn fresh(self, message: &Message, data: &[u8]) -> PyResult<Bound<'py, PyDict>> {
        let (keys, defaults) = self.template(message)?;
        let dict = defaults.bind(self.py).copy()?;
        for (field, key) in message.fields.iter().zip(keys) {
            match field.shape {
                Shape::Repeated => dict.set_item(key, PyList::empty(self.py))?,
                Shape::Map => dict.set_item(key, PyDict::new(self.py))?,
                Shape::Plain | Shape::Optional => {}
            }
        }
        self.merge(message, &dict, data)?;
        Ok(dict)
    }

    fn merge(mut self, message: &Message, dict: &Bound<'py, PyDict>, data: &[u8]) -> PyResult<()> {
        if self.depth == MAX_DEPTH {
            return Err(malformed(message, "nested too deeply"));
        }
        self.depth += 1;
        let (keys, _) = self.template(message)?;
        let mut reader = Reader(data);
        while let Some((number, value)) = reader.field().map_err(|cause| malformed(message, cause))? {
            let Some((index, field)) = message.numbered(number) else { continue };
            let key = &keys[index];
            let current = || dict.as_any().get_item(key);
            match (field.shape, field.kind, value) {
                (Shape::Map, _, Value::Delimited(entry)) => self.entry(message, field, current()?.cast()?, entry)?,
                (Shape::Map, ..) => {}
                (Shape::Repeated, ..) => self.extend(message, field, current()?.cast()?, value)?,
                (_, Kind::Message(inner), Value::Delimited(body)) if !current()?.is_none() => {
                    self.merge(&self.schema.messages[inner], current()?.cast()?, body)?;
                }
                _ => {
                    let Some(value) = self.value(field.kind, value)? else { continue };
                    if field.oneof.is_some() {
                        for (_, rival) in message.fields.iter().zip(keys).filter(|pair| pair.0.oneof == field.oneof) {
                            dict.set_item(rival, self.py.None())?;
                        }
                    }
                    dict.set_item(key, value)?;
                }
            }
        }
        Ok(())
    }

    fn extend(self, message: &Message, field: &Field, list: &Bound<'py, PyList>, value: Value<'_>) -> PyResult<()> {
        let append = |value| self.value(field.kind, value)?.map_or(Ok(()), |item| list.append(item));
        match value {
            Value::Delimited(packed) if field.kind.wire_type() != DELIMITED => {
                let mut reader = Reader(packed);
                while !reader.0.is_empty() {
                    append(reader.value(field.kind.wire_type()).map_err(|cause| malformed(message, cause))?)?;
                }
                Ok(())
            }
            _ => append(value),
        }
    }

    fn entry(self, message: &Message, field: &Field, map: &Bound<'py, PyDict>, entry: &[u8]) -> PyResult<()> {
        let (mut reader, mut key, mut item) = (Reader(entry), &[][..], zero(field.kind));
        while let Some(part) = reader.field().map_err(|cause| malformed(message, cause))? {
            match part {
                (1, Value::Delimited(bytes)) => key = bytes,
                (2, value) => item = value,
                _ => {}
            }
        }
        self.value(field.kind, item)?.map_or(Ok(()), |item| map.set_item(self.string(key), item))
    }

    /// None when the wire type is not the field's, which protobuf counts as an unknown field.
    fn value(self, kind: Kind, value: Value<'_>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let py = self.py;
        Ok(Some(match (kind, value) {
            (Kind::String, Value::Delimited(bytes)) => self.string(bytes).into_any(),
            (Kind::Bytes, Value::Delimited(bytes)) => PyBytes::new(py, bytes).into_any(),
            (Kind::Message(index), Value::Delimited(body)) => {
                self.fresh(&self.schema.messages[index], body)?.into_any()
            }
            (Kind::Bool, Value::Varint(n)) => (n != 0).into_bound_py_any(py)?,
            (Kind::Int32, Value::Varint(n)) => (raw::low32(n) as i32).into_bound_py_any(py)?,
            (Kind::Int64, Value::Varint(n)) => (n as i64).into_bound_py_any(py)?,
            (Kind::Uint32, Value::Varint(n)) => raw::low32(n).into_bound_py_any(py)?,
            (Kind::Uint64, Value::Varint(n)) => n.into_bound_py_any(py)?,
            (Kind::Double, Value::Fixed64(bits)) => f64::from_bits(bits).into_bound_py_any(py)?,
            (Kind::Enum(index), Value::Varint(n)) => {
                let number = raw::low32(n) as i32;
                match self.schema.enums[index].name(number) {
                    Some(name) => PyString::intern(py, name).into_any(),
                    None => number.into_bound_py_any(py)?,
                }
            }
            _ => return Ok(None),
        }))
    }

    fn string(self, bytes: &[u8]) -> Bound<'py, PyString> {
        PyString::from_bytes(self.py, bytes).unwrap_or_else(|_| PyString::new(self.py, &String::from_utf8_lossy(bytes)))
    }
}

fn zero(kind: Kind) -> Value<'static> {
    match kind.wire_type() {
        DELIMITED => Value::Delimited(&[]),
        raw::FIXED64 => Value::Fixed64(0),
        _ => Value::Varint(0),
    }
}

#[cold]
fn malformed(message: &Message, cause: &str) -> PyErr {
    WireError::new_err(format!("{}: {cause}", message.name))
}
