//! Rewords the libraries' messages, which speak of Arrow's types, for people who write SQL.

use datafusion::arrow::datatypes::DataType;

use crate::names::type_name;

/// One line, with SQL's names for types outside single quotes, where the user's own text stands.
pub(super) fn plain(message: &str) -> String {
    let message = without_dump(message).replacen("Can't ", "Cannot ", 1);
    let pieces = message
        .trim()
        .split('\'')
        .enumerate()
        .map(|(position, piece)| {
            if position % 2 == 0 {
                sql_types(&piece.replace('\n', " "))
            } else {
                piece.to_owned()
            }
        });
    pieces.collect::<Vec<_>>().join("'")
}

/// Cuts a message where it starts to print a Rust value, as in `Field { name: ..`.
fn without_dump(message: &str) -> &str {
    let starts_field = |rest: &str| {
        rest.trim_start_matches(|c: char| c.is_ascii_lowercase() || c == '_')
            .starts_with(": ")
    };
    let mut braces = message.match_indices(" { ").map(|(position, _)| position);
    match braces.find(|&position| starts_field(&message[position + 3..])) {
        Some(position) => message[..position].trim_end_matches(|c| c != ' '),
        None => message,
    }
}

/// Turns the type `Decimal128(9, 2)` into `decimal(9,2)`, and the literal `Int64(7)` into `7`.
pub(super) fn sql_types(mut text: &str) -> String {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let sql_name = |arrow: &str| arrow.parse::<DataType>().ok().map(|t| type_name(&t));
    let mut reworded = String::new();
    while let Some(start) = text.find(is_word) {
        reworded += &text[..start];
        text = &text[start..];
        let word = &text[..text.find(|c| !is_word(c)).unwrap_or(text.len())];
        let mut taken = word.len();
        if word.starts_with(char::is_uppercase) {
            let call = &text[..word.len() + parenthesized_length(&text[word.len()..])];
            if let Some(name) = sql_name(call) {
                reworded += &name;
                taken = call.len();
            } else if sql_name(word).is_some() {
                reworded += &call[word.len() + 1..call.len() - 1];
                taken = call.len();
            } else {
                reworded += word;
            }
        } else {
            reworded += word;
        }
        text = &text[taken..];
    }
    reworded + text
}

/// The length of the `(..)` that the text starts with, or 0 if there is none short enough to be
/// a type's arguments.
fn parenthesized_length(text: &str) -> usize {
    let mut depth = 0;
    for (position, byte) in text.bytes().enumerate().take(1000) {
        match byte {
            b'(' => depth += 1,
            _ if depth == 0 => break,
            b')' if depth == 1 => return position + 1,
            b')' => depth -= 1,
            _ => {}
        }
    }
    0
}

#[cfg(test)]
mod tests {
    use super::plain;

    #[test]
    fn arrow_types_and_literals_read_as_sql() {
        for (message, reworded) in [
            (
                "Cannot add Utf8View + Decimal128(15, 2)",
                "Cannot add varchar + decimal(15,2)",
            ),
            (
                "to Timestamp(µs, \"UTC\").",
                "to timestamp(6) with time zone.",
            ),
            (
                "in sum(a * Int64(7)) of List(Int32)",
                "in sum(a * 7) of array(integer)",
            ),
            (
                "Cannot cast 'Int64' to Int64\n(sic",
                "Cannot cast 'Int64' to bigint (sic",
            ),
            (
                "Can't plan Int8 with A(B { c_d: 1 })",
                "Cannot plan tinyint with",
            ),
            ("Int64( é my_Int64", "bigint( é my_Int64"),
        ] {
            assert_eq!(plain(message), reworded);
        }
    }
}
