//! The protobuf wire format itself: varints, tags and lengths, with no schema and no allocation on reads.

pub const VARINT: u8 = 0;
pub const FIXED64: u8 = 1;
pub const DELIMITED: u8 = 2;
pub const FIXED32: u8 = 5;

/// Why bytes are not protobuf.
pub type Malformed = &'static str;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Varint(u64),
    Fixed64(u64),
    Delimited(&'a [u8]),
    Fixed32(u32),
}

/// The bytes of one message that are still to be read.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// The next field's number and value, or None at the end.
    #[inline(always)]
    pub fn field(&mut self) -> Result<Option<(u32, Value<'a>)>, Malformed> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let tag = u32::try_from(self.varint()?).map_err(|_| "a field number is too large")?;
        if tag >> 3 == 0 {
            return Err("a field has the number 0");
        }
        Ok(Some((tag >> 3, self.value(tag.to_le_bytes()[0] & 7)?)))
    }

    /// Passes over length-delimited fields whose tag and length take one byte each, in half the time of `field`.
    #[inline(always)]
    pub fn skip_short_fields(&mut self) {
        while let [tag, length @ 0..0x80, rest @ ..] = self.0 {
            match rest.get(usize::from(*length)..) {
                Some(rest) if tag & 0x87 == DELIMITED => self.0 = rest,
                _ => break,
            }
        }
    }

    #[inline(always)]
    pub fn value(&mut self, wire_type: u8) -> Result<Value<'a>, Malformed> {
        Ok(match wire_type {
            DELIMITED => {
                let length = usize::try_from(self.varint()?).unwrap_or(usize::MAX);
                let (body, rest) = self.0.split_at_checked(length).ok_or("a field is longer than its message")?;
                self.0 = rest;
                Value::Delimited(body)
            }
            VARINT => Value::Varint(self.varint()?),
            FIXED64 => Value::Fixed64(u64::from_le_bytes(self.fixed()?)),
            FIXED32 => Value::Fixed32(u32::from_le_bytes(self.fixed()?)),
            _ => return Err("a field has a wire type that proto3 lacks"),
        })
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or("a number is cut short")?;
        self.0 = rest;
        Ok(*bytes)
    }

    #[inline(always)]
    fn varint(&mut self) -> Result<u64, Malformed> {
        if let [byte @ 0..0x80, rest @ ..] = self.0 {
            self.0 = rest;
            return Ok(u64::from(*byte));
        }
        let mut value = 0;
        for (index, byte) in self.0.iter().take(10).enumerate() {
            value |= u64::from(byte & 0x7f) << (7 * index);
            if *byte < 0x80 {
                self.0 = &self.0[index + 1..];
                return Ok(value);
            }
        }
        Err("a number is cut short or too long")
    }
}

/// The last length-delimited field with this number; empty when there is none, as proto3 has it.
pub fn delimited(message: &[u8], wanted: u32) -> Result<&[u8], Malformed> {
    let (mut reader, mut found) = (Reader(message), &[][..]);
    while let Some(field) = reader.field()? {
        match field {
            (number, Value::Delimited(body)) if number == wanted => found = body,
            _ => {}
        }
    }
    Ok(found)
}

/// A varint as the 32-bit type that its field declares: protobuf drops the high bits.
#[expect(clippy::cast_possible_truncation)]
pub fn low32(value: u64) -> u32 {
    value as u32
}

#[inline]
pub fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value.to_le_bytes()[0] | 0x80);
        value >>= 7;
    }
    out.push(value.to_le_bytes()[0]);
}

#[inline]
pub fn put_tag(out: &mut Vec<u8>, number: u32, wire_type: u8) {
    put_varint(out, u64::from(number) << 3 | u64::from(wire_type));
}

/// Opens a field whose length is not yet known. Pass the result to `close`.
#[inline]
pub fn open(out: &mut Vec<u8>, number: u32) -> usize {
    put_tag(out, number, DELIMITED);
    out.push(0);
    out.len()
}

/// Fills in the length. Most bodies fit the one byte set aside, so moving the rest beats a sizing pass.
#[inline]
pub fn close(out: &mut Vec<u8>, start: usize) {
    let end = out.len();
    if let Ok(short @ 0..0x80) = u8::try_from(end - start) {
        out[start - 1] = short;
        return;
    }
    put_varint(out, (end - start) as u64);
    let width = out.len() - end;
    let mut length = [0; 10];
    length[..width].copy_from_slice(&out[end..]);
    out.copy_within(start..end, start + width - 1);
    out[start - 1..start - 1 + width].copy_from_slice(&length[..width]);
    out.pop();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varints_of_every_width_read_back() {
        for value in (0..64).flat_map(|bit| [1 << bit, (1 << bit) - 1]).chain([u64::MAX]) {
            let mut out = Vec::new();
            put_varint(&mut out, value);
            assert_eq!(Reader(&out).varint(), Ok(value));
            assert!(Reader(&out[..out.len() - 1]).varint().is_err());
        }
    }

    #[test]
    fn a_length_of_any_width_is_filled_in() {
        for length in [0, 127, 128, 16_383, 16_384, 3_000_000] {
            let body: Vec<u8> = (0..=250).cycle().take(length).collect();
            let mut out = Vec::new();
            let start = open(&mut out, 300);
            out.extend(&body);
            close(&mut out, start);
            assert_eq!(delimited(&out, 300), Ok(&body[..]));
        }
    }
}
