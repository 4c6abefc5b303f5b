//! An HTTP/1 reply, from the bytes received so far. It is lenient: a healthy server's odd header must fail no probe.

use memchr::memchr;
use pyo3::IntoPyObject;

const MAX_HEAD: usize = 64 << 10;
/// A body is read this far; the reply then counts as whole.
pub const MAX_BODY: usize = 10 << 10;

/// The status, where a redirect leads, and the body.
#[derive(IntoPyObject)]
pub struct Reply(u16, String, Vec<u8>);

/// None if more must come. An error says how the peer failed to speak HTTP.
type Parsed<T> = Result<Option<T>, String>;

/// `ended`: the peer has closed.
pub fn parse(data: &[u8], ended: bool) -> Parsed<Reply> {
    match whole(data, ended)? {
        None if ended => Err(if data.is_empty() { "EOF" } else { "unexpected EOF" }.into()),
        None if data.len() > 2 * MAX_HEAD => Err("the reply's framing is too long".into()),
        reply => Ok(reply),
    }
}

/// Takes a line off `rest`, and gives it without its line break.
fn line<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (line, after) = rest.split_at(memchr(b'\n', rest)?);
    *rest = &after[1..];
    Some(line.strip_suffix(b"\r").unwrap_or(line))
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(std::str::from_utf8(digits).ok().filter(|text| !text.starts_with('+'))?, radix).ok()
}

/// `HTTP/1.1 200 OK`.
fn status(line: &[u8]) -> Option<u16> {
    let [b'0'..=b'9', b'.', b'0'..=b'9', b' ', rest @ ..] = line.strip_prefix(b"HTTP/")? else { return None };
    let code = rest.split(|byte| matches!(byte, b' ' | b'\r')).find(|word| !word.is_empty())?;
    number(code, 10).filter(|_| code.len() == 3)?.try_into().ok()
}

#[derive(Default)]
struct Head<'a> {
    status: u16,
    length: Option<&'a [u8]>,
    chunked: bool,
    location: &'a [u8],
}

/// Takes the final reply's head off `rest`, and those of any interim replies before it.
fn head<'a>(rest: &mut &'a [u8]) -> Parsed<Head<'a>> {
    while let Some(first) = line(rest) {
        let shown = || String::from_utf8_lossy(&first[..first.len().min(60)]);
        let status = status(first).ok_or_else(|| format!("malformed HTTP response {:?}", shown()))?;
        let mut head = Head { status, ..Head::default() };
        loop {
            let Some(field) = line(rest) else { return Ok(None) };
            if field.is_empty() {
                break;
            }
            let Some(colon) = memchr(b':', field) else { continue };
            let (name, value) = (&field[..colon], field[colon + 1..].trim_ascii());
            if name.eq_ignore_ascii_case(b"content-length") {
                head.length = Some(value);
            } else if name.eq_ignore_ascii_case(b"transfer-encoding") {
                head.chunked = value.windows(7).any(|word| word.eq_ignore_ascii_case(b"chunked"));
            } else if name.eq_ignore_ascii_case(b"location") {
                head.location = value;
            }
        }
        if status >= 200 || status == 101 {
            return Ok(Some(head));
        }
    }
    Ok(None)
}

fn whole(data: &[u8], ended: bool) -> Parsed<Reply> {
    let window = data.len().min(MAX_HEAD);
    let mut unread = &data[..window];
    let Some(head) = head(&mut unread)? else {
        return if window < MAX_HEAD { Ok(None) } else { Err(format!("the reply's headers exceed {MAX_HEAD} bytes")) };
    };
    let location = if matches!(head.status, 301..=303 | 307 | 308) { head.location } else { b"" };
    let body = body(&head, &data[window - unread.len()..], ended)?;
    Ok(body.map(|body| Reply(head.status, String::from_utf8_lossy(location).into_owned(), body)))
}

fn capped(size: u64) -> usize {
    usize::try_from(size).map_or(MAX_BODY, |size| size.min(MAX_BODY))
}

fn body(head: &Head<'_>, rest: &[u8], ended: bool) -> Parsed<Vec<u8>> {
    let size = match head.length {
        _ if matches!(head.status, 101 | 204 | 304) => 0,
        _ if head.chunked => return chunks(rest),
        Some(length) => capped(number(length, 10).ok_or("bad Content-Length")?),
        None if ended => rest.len().min(MAX_BODY),
        None => MAX_BODY,
    };
    Ok(rest.get(..size).map(<[u8]>::to_vec))
}

fn chunks(mut rest: &[u8]) -> Parsed<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(line) = line(&mut rest) {
        let digits = &line[..memchr(b';', line).unwrap_or(line.len())];
        let size = capped(number(digits.trim_ascii_end(), 16).ok_or("malformed chunked encoding")?);
        body.extend_from_slice(&rest[..size.min(rest.len())]);
        if size == 0 || body.len() >= MAX_BODY {
            body.truncate(MAX_BODY);
            return Ok(Some(body));
        }
        rest = rest.get(size + 2..).unwrap_or_default();
    }
    Ok(None)
}
