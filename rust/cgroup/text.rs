//! The Prometheus text format, written straight into the bytes object that is sent.
//!
//! A page is rendered twice, first only to learn its size. That costs less than growing and copying many megabytes.

use std::collections::HashMap;

use pyo3::prelude::*;
use pyo3::types::PyBytes;

#[derive(Clone, Copy)]
pub enum Number {
    Whole(u64),
    /// Nanoseconds, shown as seconds.
    Nanos(u64),
}

pub struct Page<'a> {
    /// Empty while only measuring.
    out: &'a mut [u8],
    length: usize,
    name: &'static str,
    /// The type and help of a family that has no sample yet; one that never gets any is left out.
    header: Option<(&'static str, &'static str)>,
}

pub fn render(py: Python<'_>, write: impl Sync + Fn(&mut Page<'_>)) -> PyResult<Bound<'_, PyBytes>> {
    let pass = |out: &mut [u8]| {
        py.detach(|| {
            let mut page = Page { out, length: 0, name: "", header: None };
            write(&mut page);
            page.length
        })
    };
    PyBytes::new_with(py, pass(&mut []), |out| {
        pass(out);
        Ok(())
    })
}

/// `a="1",b="2"`, escaped.
pub fn labels(pairs: &[(&str, &str)]) -> String {
    let mut text = String::with_capacity(pairs.iter().map(|pair| pair.0.len() + pair.1.len() + 4).sum());
    for (name, value) in pairs {
        text.extend([if text.is_empty() { "" } else { "," }, name, "=\""]);
        if value.bytes().any(|byte| matches!(byte, b'\\' | b'"' | b'\n')) {
            text.push_str(&value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
        } else {
            text.push_str(value);
        }
        text.push('"');
    }
    text
}

impl Page<'_> {
    #[inline]
    fn put(&mut self, text: &str) {
        if let Some(room) = self.out.get_mut(self.length..self.length + text.len()) {
            room.copy_from_slice(text.as_bytes());
        }
        self.length += text.len();
    }

    pub fn family(&mut self, name: &'static str, kind: &'static str, help: &'static str) {
        (self.name, self.header) = (name, Some((kind, help)));
    }

    /// The current family's lines among those, by family, that were rendered elsewhere.
    pub fn extend(&mut self, more: &HashMap<String, String>) {
        if let Some(text) = more.get(self.name) {
            self.lines(text);
        }
    }

    fn lines(&mut self, text: &str) {
        if let Some((kind, help)) = self.header.take() {
            for part in ["# HELP ", self.name, " ", help, "\n# TYPE ", self.name, " ", kind, "\n"] {
                self.put(part);
            }
        }
        self.put(text);
    }

    /// One sample, unless its value is unknown. `more` is further labels, each after a comma.
    pub fn sample(&mut self, labels: &str, more: &str, value: Option<Number>, millis: Option<u64>) {
        let Some(value) = value else { return };
        let mut digits = itoa::Buffer::new();
        self.lines(self.name);
        if !labels.is_empty() {
            self.put("{");
            self.put(labels);
            self.put(more);
            self.put("}");
        }
        self.put(" ");
        match value {
            Number::Whole(value) => self.put(digits.format(value)),
            Number::Nanos(nanos) => {
                self.put(digits.format(nanos / 1_000_000_000));
                let fraction = digits.format(1_000_000_000 + nanos % 1_000_000_000)[1..].trim_end_matches('0');
                if !fraction.is_empty() {
                    self.put(".");
                    self.put(fraction);
                }
            }
        }
        if let Some(millis) = millis {
            self.put(" ");
            self.put(digits.format(millis));
        }
        self.put("\n");
    }

    /// Whole families that were rendered elsewhere.
    pub fn append(&mut self, text: &str) {
        self.header = None;
        self.put(text);
    }
}
