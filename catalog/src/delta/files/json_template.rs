//! The text that JSON objects from one writer have in common. Matching it is many times quicker
//! than parsing them.

use std::ops::Range;

/// A valid object, with gaps for those of its fields' values that are neither objects nor arrays.
pub(super) struct Template<'a> {
    /// The text before each gap.
    parts: Vec<&'a [u8]>,
    end: &'a [u8],
}

impl<'a> Template<'a> {
    /// `object` must be valid JSON.
    pub(super) fn of(object: &'a str) -> Self {
        let text = object.as_bytes();
        let (mut parts, mut part_start, mut at) = (Vec::new(), 0, 0);
        while let Some(byte) = text.get(at) {
            at += 1;
            if *byte == b'"' {
                while let Some(byte) = text.get(at) {
                    at += 1 + usize::from(*byte == b'\\');
                    if *byte == b'"' {
                        break;
                    }
                }
            } else if *byte == b':' {
                at = text.len() - text[at..].trim_ascii_start().len();
                if let Some(len) = scalar_len(&text[at..]) {
                    parts.push(&text[part_start..at]);
                    at += len;
                    part_start = at;
                }
            }
        }
        let end = &text[part_start..];
        Self { parts, end }
    }

    /// Whether `object` is the same but for the gaps. If so, `gaps` has where it fills each.
    pub(super) fn fits(&self, object: &str, gaps: &mut Vec<Range<usize>>) -> bool {
        gaps.clear();
        let mut rest = object.as_bytes();
        for part in &self.parts {
            let Some((value, len)) = rest
                .strip_prefix(*part)
                .and_then(|value| Some((value, scalar_len(value)?)))
            else {
                return false;
            };
            let start = object.len() - value.len();
            gaps.push(start..start + len);
            rest = &value[len..];
        }
        rest == self.end
    }
}

/// The length of the string, number or word that `text` starts with.
fn scalar_len(text: &[u8]) -> Option<usize> {
    match text {
        [b'"', rest @ ..] => {
            let mut len = 0;
            loop {
                let is_special = |byte: &u8| matches!(byte, b'"' | b'\\' | ..b' ');
                len += rest[len..].iter().position(is_special)?;
                len += match rest[len..] {
                    [b'"', ..] => return Some(len + 2),
                    [
                        b'\\',
                        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't',
                        ..,
                    ] => 2,
                    [b'\\', b'u', a, b, c, d, ..]
                        if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) =>
                    {
                        6
                    }
                    _ => return None,
                };
            }
        }
        [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..] => {
            let mut bytes = text.iter();
            bytes.position(|byte| !matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E'))
        }
        [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => Some(4),
        [b'f', b'a', b'l', b's', b'e', ..] => Some(5),
        _ => None,
    }
}
