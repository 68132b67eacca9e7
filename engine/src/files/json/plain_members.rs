//! Takes apart the usual object several times as fast as `serde_json`, which gets all others and
//! so gives every error.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::records::Member;

/// `None` unless `json` is one valid object that has members, and no escape in their keys.
pub(super) fn read<'a>(json: &'a str, members: &mut Vec<Member<'a>>) -> Option<()> {
    let bytes = json.as_bytes();
    let mut at = after(b'{', bytes, 0)?;
    loop {
        let key = after(b'"', bytes, at)?;
        let key = key..plain_end(bytes, key)?;
        let start = skip_blanks(bytes, after(b':', bytes, key.end + 1)?);
        let end = value_end(json, start)?;
        members.push((json.get(key)?.into(), json.get(start..end)?));
        match after(b',', bytes, end) {
            Some(next) => at = next,
            None => {
                let end = skip_blanks(bytes, after(b'}', bytes, end)?);
                return (end == bytes.len()).then_some(());
            }
        }
    }
}

#[inline(always)]
fn skip_blanks(bytes: &[u8], mut at: usize) -> usize {
    while let Some(b' ' | b'\t' | b'\r' | b'\n') = bytes.get(at) {
        at += 1;
    }
    at
}

#[inline(always)]
fn after(mark: u8, bytes: &[u8], at: usize) -> Option<usize> {
    let at = match bytes.get(at) == Some(&mark) {
        true => at,
        false => skip_blanks(bytes, at),
    };
    (bytes.get(at) == Some(&mark)).then_some(at + 1)
}

/// Where the closing quote is, unless an escape or a control character comes first.
#[inline(always)]
fn plain_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    while let Some(word) = bytes.get(at..)?.first_chunk() {
        let word = u64::from_le_bytes(*word);
        let [quotes, escapes] = [b'"', b'\\'].map(|it| below(word ^ (ONES * u64::from(it)), 1));
        let stops = (quotes | escapes | below(word, b' ')) & (ONES << 7);
        at += stops.trailing_zeros() as usize / 8;
        if stops != 0 {
            return (bytes[at] == b'"').then_some(at);
        }
    }
    at += (bytes[at..].iter()).position(|it| matches!(it, ..b' ' | b'"' | b'\\'))?;
    (bytes[at] == b'"').then_some(at)
}

#[inline(always)]
fn value_end(json: &str, start: usize) -> Option<usize> {
    let bytes = json.as_bytes();
    let plain = match bytes.get(start)? {
        b'"' => plain_end(bytes, start + 1).map(|quote| quote + 1),
        b'-' => number_end(bytes, start + 1),
        _ => number_end(bytes, start),
    };
    plain.or_else(|| {
        let mut reader = serde_json::Deserializer::from_str(json.get(start..)?);
        Some(start + <&RawValue>::deserialize(&mut reader).ok()?.get().len())
    })
}

/// Of one without an exponent.
#[inline(always)]
fn number_end(bytes: &[u8], start: usize) -> Option<usize> {
    let digits_end = |start: usize| {
        let count = bytes
            .get(start..)?
            .iter()
            .position(|it| !it.is_ascii_digit())?;
        (count > 0).then_some(start + count)
    };
    let mut end = digits_end(start).filter(|end| bytes[start] != b'0' || *end == start + 1)?;
    if bytes[end] == b'.' {
        end = digits_end(end + 1)?;
    }
    (!matches!(bytes[end], b'e' | b'E')).then_some(end)
}

#[cfg(test)]
mod tests {
    use super::super::records::read_any_members;
    use super::*;

    #[test]
    fn what_it_reads_is_what_serde_reads() {
        let whole = [
            r#"{"id":10,"é":"a longer text, ü","n":-0.25,"e":1e3,"t":true,"z":null}"#,
            r#" { "a" : [1, {"b": "}"}] , "s": "q\"\\" , "": 0 } "#,
        ];
        let mut taken = 0;
        for whole in whole {
            assert!(read(whole, &mut Vec::new()).is_some(), "{whole}");
            let places = whole.char_indices();
            for (start, end) in places.flat_map(|(at, it)| [(at, at), (at, at + it.len_utf8())]) {
                for put in "|\"|\\|,|:|{|}|0|-|.|e| |\n|\u{1}|\u{7f}|ß".split('|') {
                    let json = format!("{}{put}{}", &whole[..start], &whole[end..]);
                    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
                    if read(&json, &mut ours).is_some() {
                        read_any_members(&json, &mut theirs).expect(&json);
                        assert_eq!(ours, theirs, "{json}");
                        taken += 1;
                    }
                }
                let cut = &whole[..start.min(whole.trim_end().len() - 1)];
                assert!(read(cut, &mut Vec::new()).is_none(), "{cut}");
            }
        }
        assert!(taken > 500, "{taken}");
    }
}
