//! Hexadecimal, Base32 and Base64.

use data_encoding::{BASE32, BASE64, BASE64URL, Encoding, HEXUPPER, HEXUPPER_PERMISSIVE};
use sandbar_common::{Result, error};

use crate::functions::{Function, Registry};

pub(super) fn define(registry: &mut Registry) {
    encoder(
        registry.function("to_hex", "Encodes in hexadecimal, in upper case."),
        HEXUPPER,
    );
    encoder(registry.function("to_base32", "Encodes in Base32."), BASE32);
    encoder(registry.function("to_base64", "Encodes in Base64."), BASE64);
    encoder(
        registry.function(
            "to_base64url",
            "Encodes in Base64, with the alphabet for URLs.",
        ),
        BASE64URL,
    );
    decoder(
        registry.function("from_hex", "Decodes hexadecimal."),
        |text| HEXUPPER_PERMISSIVE.decode(text).ok(),
        "hexadecimal",
    );
    let base32 = unpadded(&BASE32);
    decoder(
        registry.function("from_base32", "Decodes Base32."),
        move |text| base32.as_ref()?.decode(without_padding(text)).ok(),
        "Base32",
    );
    decoder(
        registry.function("from_base64", "Decodes Base64."),
        base64(&BASE64),
        "Base64",
    );
    decoder(
        registry.function(
            "from_base64url",
            "Decodes Base64, with the alphabet for URLs.",
        ),
        base64(&BASE64URL),
        "Base64",
    );
}

fn encoder(function: &mut Function, encoding: Encoding) {
    function
        .infallible()
        .scalar("(varbinary) -> varchar", move |call| {
            call.write(|out, bytes: &[u8]| {
                encoding.encode_append(bytes, out);
                Ok(())
            })
        });
}

fn decoder(
    function: &mut Function,
    decode: impl Fn(&[u8]) -> Option<Vec<u8>> + Clone + Send + Sync + 'static,
    name: &'static str,
) {
    let of_bytes = move |text: &[u8]| -> Result<Vec<u8>> {
        decode(text).ok_or_else(|| error!(InvalidFunctionArgument, "The text is not valid {name}"))
    };
    let of_text = of_bytes.clone();
    function
        .scalar("(varchar) -> varbinary", move |call| {
            call.map(|text: &str| of_text(text.as_bytes()))
        })
        .scalar("(varbinary) -> varbinary", move |call| {
            call.map(|text: &[u8]| of_bytes(text))
        });
}

/// Java's decoders do not mind the spare bits of the last digit.
fn unpadded(encoding: &Encoding) -> Option<Encoding> {
    let mut specification = encoding.specification();
    specification.padding = None;
    specification.check_trailing_bits = false;
    specification.encoding().ok()
}

fn without_padding(text: &[u8]) -> &[u8] {
    &text[..text
        .iter()
        .rposition(|byte| *byte != b'=')
        .map_or(0, |last| last + 1)]
}

/// Padding is complete or left out.
fn base64(encoding: &Encoding) -> impl Fn(&[u8]) -> Option<Vec<u8>> + Clone + use<> {
    let encoding = unpadded(encoding);
    move |text: &[u8]| {
        let digits = without_padding(text);
        let is_well_padded = [digits.len(), digits.len().next_multiple_of(4)].contains(&text.len());
        encoding
            .as_ref()
            .filter(|_| is_well_padded)?
            .decode(digits)
            .ok()
    }
}
