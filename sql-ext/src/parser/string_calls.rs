//! The calls of string functions that sqlparser cannot read: `normalize(text, NFC)`, whose form is
//! a keyword, and `trim(LEADING FROM text)`, which names no characters.

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::sql_json::{call, eat, text, word};

/// Parses such a call, if one is next.
pub(crate) fn parse_call(parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    if parser.peek_nth_token_ref(1).token != Token::LParen {
        return None;
    }
    let (name, leading_tokens) = match (word(parser, 0)?, word(parser, 2), word(parser, 3)) {
        ("normalize", ..) => ("normalize", 2),
        ("trim", Some("from"), _) => ("trim", 3),
        ("trim", Some("both"), Some("from")) => ("trim", 4),
        ("trim", Some("leading"), Some("from")) => ("ltrim", 4),
        ("trim", Some("trailing"), Some("from")) => ("rtrim", 4),
        _ => return None,
    };
    let span = parser.peek_token_ref().span;
    (0..leading_tokens).for_each(|_| parser.advance_token());
    Some(arguments(parser, name == "normalize").map(|arguments| call(name, span, arguments)))
}

fn arguments(parser: &mut Parser, takes_form: bool) -> Result<Vec<Expr>, ParserError> {
    let mut arguments = vec![parser.parse_expr()?];
    if takes_form && parser.consume_token(&Token::Comma) {
        match ["nfc", "nfd", "nfkc", "nfkd"]
            .into_iter()
            .find(|form| eat(parser, form))
        {
            Some(form) => arguments.push(text(&form.to_uppercase())),
            None => return parser.expected_ref("NFC, NFD, NFKC or NFKD", parser.peek_token_ref()),
        }
    }
    parser.expect_token(&Token::RParen)?;
    Ok(arguments)
}
