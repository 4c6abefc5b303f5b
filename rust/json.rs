//! Finding where a long JSON list can be cut, so that Python can parse it in pieces. Nothing is validated here.

use pyo3::prelude::*;

/// The content of the top-level list `items`, cut at the first comma after each `size` bytes.
fn spans(text: &[u8], size: usize) -> Option<Vec<(usize, usize)>> {
    let (mut at, mut depth, mut last_string) = (0, 0_usize, &text[..0]);
    let (mut start, mut found) = (None, Vec::new());
    loop {
        match (text.get(at)?, depth, start) {
            (b'"', ..) => {
                let end = end_of_string(text, at + 1)?;
                (last_string, at) = (&text[at + 1..end], end);
            }
            (b'[', 1, None) if last_string == b"items" => (depth, start) = (2, Some(at + 1)),
            (b',', 2, Some(from)) if at - from >= size => {
                found.push((from, at));
                start = Some(at + 1);
            }
            (b']', 2, Some(from)) => {
                found.push((from, at));
                return Some(found);
            }
            (b'[' | b'{', ..) => depth += 1,
            (b']' | b'}', ..) => depth = depth.checked_sub(1)?,
            _ => {}
        }
        at += 1;
    }
}

fn end_of_string(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}

#[pyfunction]
pub fn item_spans(py: Python<'_>, text: &[u8], size: usize) -> Vec<(usize, usize)> {
    py.detach(|| spans(text, size)).unwrap_or_default()
}
