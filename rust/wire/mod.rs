//! Protobuf, straight between Python values and bytes, driven by schema tables.
//!
//! To add a protocol, write a `.schema` file beside this one and list it in `SOURCES`.

mod decoder;
mod encoder;
pub mod raw;
pub mod schema;

use std::sync::LazyLock;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use schema::{Message, Schema};

const SOURCES: &[&str] = &[include_str!("cri.schema"), include_str!("health.schema")];

/// Deeper than any real message, and shallow enough for any thread's stack.
const MAX_DEPTH: usize = 64;

static SCHEMA: LazyLock<Result<Schema, String>> = LazyLock::new(|| Schema::parse(SOURCES));

pyo3::create_exception!(kubelet_rs._native, WireError, PyValueError, "A value or reply does not fit its message.");

/// The built-in schema and one of its messages.
pub fn find(name: &str) -> PyResult<(&'static Schema, &'static Message)> {
    let schema = SCHEMA.as_ref().map_err(|cause| WireError::new_err(format!("bad built-in schema: {cause}")))?;
    let message = schema.message(name).ok_or_else(|| WireError::new_err(format!("unknown message {name}")))?;
    Ok((schema, message))
}

#[pyfunction]
pub fn encode<'py>(message: &str, value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
    let (schema, message) = find(message)?;
    Ok(PyBytes::new(value.py(), &encoder::encode(schema, message, value)?))
}

#[pyfunction]
pub fn decode<'py>(py: Python<'py>, message: &str, data: &[u8]) -> PyResult<Bound<'py, PyDict>> {
    let (schema, message) = find(message)?;
    decoder::decode(py, schema, message, data)
}

#[pyfunction]
pub fn split(data: &[u8], fields: usize) -> PyResult<Vec<&[u8]>> {
    let (mut reader, mut pieces) = (raw::Reader(data), Vec::new());
    while let rest @ [_, ..] = reader.0 {
        for _ in 0..fields.max(1) {
            if reader.field().map_err(WireError::new_err)?.is_none() {
                break;
            }
        }
        pieces.push(&rest[..rest.len() - reader.0.len()]);
    }
    Ok(pieces)
}

/// Runs a caller's schema through the codec, so that its every feature can be checked against another implementation.
#[pyclass(frozen, module = "kubelet_rs._native")]
pub struct Codec(Schema);

impl Codec {
    fn message(&self, name: &str) -> PyResult<&Message> {
        self.0.message(name).ok_or_else(|| WireError::new_err(format!("unknown message {name}")))
    }
}

#[pymethods]
impl Codec {
    #[new]
    fn new(schema: &str) -> PyResult<Self> {
        Schema::parse(&[schema]).map(Self).map_err(WireError::new_err)
    }

    fn encode<'py>(&self, message: &str, value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(value.py(), &encoder::encode(&self.0, self.message(message)?, value)?))
    }

    fn decode<'py>(&self, py: Python<'py>, message: &str, data: &[u8]) -> PyResult<Bound<'py, PyDict>> {
        decoder::decode(py, &self.0, self.message(message)?, data)
    }
}
