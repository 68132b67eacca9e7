//! Removing characters from the ends of a string.

use datafusion::arrow::array::ArrayRef;
use sandbar_common::Result;

use crate::functions::{Call, Function, Registry};
use crate::types::Type;

pub(super) fn define(registry: &mut Registry) {
    overloads::<true, true>(registry.function(
        "trim",
        "Removes white space, or any of the given characters, from both ends.",
    ));
    overloads::<true, false>(registry.function(
        "ltrim",
        "Removes white space, or any of the given characters, from the start.",
    ));
    overloads::<false, true>(registry.function(
        "rtrim",
        "Removes white space, or any of the given characters, from the end.",
    ));
}

fn overloads<const START: bool, const END: bool>(function: &mut Function) {
    function
        .infallible()
        .scalar("(varchar(x)) -> varchar(x)", white_space::<START, END>)
        .scalar(
            "(varchar(x), varchar) -> varchar(x)",
            characters::<START, END>,
        )
        .scalar("(char(x)) -> varchar(x)", white_space::<START, END>)
        .scalar("(char(x), varchar) -> varchar(x)", characters::<START, END>);
}

fn white_space<const START: bool, const END: bool>(call: &Call) -> Result<ArrayRef> {
    let is_padded = matches!(call.types[0], Type::Char(_));
    call.map(|text: &str| Ok(trim::<START, END>(text, is_padded, is_white_space)))
}

fn characters<const START: bool, const END: bool>(call: &Call) -> Result<ArrayRef> {
    let is_padded = matches!(call.types[0], Type::Char(_));
    call.map(|(text, unwanted): (&str, &str)| {
        Ok(trim::<START, END>(text, is_padded, |character| {
            unwanted.chars().any(|other| other == character)
        }))
    })
}

#[inline]
fn trim<const START: bool, const END: bool>(
    text: &str,
    is_padded: bool,
    is_unwanted: impl Fn(char) -> bool,
) -> &str {
    let text = if is_padded {
        text.trim_end_matches(' ')
    } else {
        text
    };
    let text = if START {
        text.trim_start_matches(&is_unwanted)
    } else {
        text
    };
    match (END, is_padded) {
        (false, _) => text,
        (true, false) => text.trim_end_matches(&is_unwanted),
        // What is left of a `char` has no spaces at its end either.
        (true, true) => text.trim_end_matches(&is_unwanted).trim_end_matches(' '),
    }
}

/// Java's white space leaves out the spaces that do not break, and takes in four separators.
#[inline]
fn is_white_space(character: char) -> bool {
    match character {
        '\x1C'..='\x1F' => true,
        '\u{85}' | '\u{A0}' | '\u{2007}' | '\u{202F}' => false,
        _ => character.is_whitespace(),
    }
}
