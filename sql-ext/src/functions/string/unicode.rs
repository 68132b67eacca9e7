//! Code points, normal forms and UTF-8.

use sandbar_common::{Result, bail, error};
use unicode_normalization::UnicodeNormalization;

use crate::functions::Registry;
use crate::functions::kernel::require;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function("chr", "The character with a code point.")
        .scalar("(bigint) -> varchar(1)", |call| {
            call.write(|out, code: i64| character(code).map(|character| out.push(character)))
        });
    registry
        .function("codepoint", "The code point of a single character.")
        .scalar("(varchar) -> integer", |call| {
            call.map(|text: &str| {
                let code = text.parse::<char>().map(|character| character as i32);
                code.map_err(|_| {
                    error!(
                        InvalidFunctionArgument,
                        "codepoint takes a single character"
                    )
                })
            })
        });
    registry
        .function(
            "normalize",
            "Converts to the normal form NFC, or to NFD, NFKC or NFKD.",
        )
        .scalar("(varchar) -> varchar", |call| {
            call.write(|out, text: &str| normalize(out, (text, "NFC")))
        })
        .scalar("(varchar, varchar) -> varchar", |call| {
            call.write(normalize)
        });
    registry
        .function("to_utf8", "The bytes of a string.")
        .infallible()
        .scalar("(varchar) -> varbinary", |call| {
            call.map(|text: &str| Ok(text.as_bytes()))
        });
    registry
        .function(
            "from_utf8",
            "Decodes bytes. An invalid sequence becomes U+FFFD, or a given character or none.",
        )
        .scalar("(varbinary) -> varchar", |call| {
            call.write(|out, bytes: &[u8]| decode(out, bytes, Some(char::REPLACEMENT_CHARACTER)))
        })
        .scalar("(varbinary, varchar) -> varchar", |call| {
            call.write(|out, (bytes, replacement): (&[u8], &str)| {
                require(
                    replacement.chars().nth(1).is_none(),
                    "The replacement must be one character or none",
                )?;
                decode(out, bytes, replacement.chars().next())
            })
        })
        .scalar("(varbinary, bigint) -> varchar", |call| {
            call.write(|out, (bytes, code): (&[u8], i64)| {
                decode(out, bytes, Some(character(code)?))
            })
        });
}

fn character(code: i64) -> Result<char> {
    let character = u32::try_from(code).ok().and_then(char::from_u32);
    character.ok_or_else(|| {
        error!(
            InvalidFunctionArgument,
            "Not a valid Unicode code point: {code}"
        )
    })
}

fn normalize(out: &mut String, (text, form): (&str, &str)) -> Result<()> {
    match form {
        "NFC" => out.extend(text.nfc()),
        "NFD" => out.extend(text.nfd()),
        "NFKC" => out.extend(text.nfkc()),
        "NFKD" => out.extend(text.nfkd()),
        _ => bail!(
            InvalidFunctionArgument,
            "The normal form must be one of NFC, NFD, NFKC and NFKD"
        ),
    }
    Ok(())
}

/// An invalid sequence is its first byte and as many continuation bytes as that announces, which
/// can be more than Rust's lossy decoding takes.
fn decode(out: &mut String, mut bytes: &[u8], replacement: Option<char>) -> Result<()> {
    while let Some(chunk) = bytes.utf8_chunks().next() {
        out.push_str(chunk.valid());
        let Some((first, rest)) = bytes[chunk.valid().len()..].split_first() else {
            break;
        };
        let announced = match first.leading_ones() {
            ones @ 2..=6 => ones as usize - 1,
            _ => 0,
        };
        let present = rest
            .iter()
            .take(announced)
            .take_while(|byte| byte.leading_ones() == 1)
            .count();
        out.extend(replacement);
        bytes = &rest[present..];
    }
    Ok(())
}
