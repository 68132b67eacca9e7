//! `normalize(text, NFC)`, whose form is a keyword.

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::sql_json::{call, eat, text, word};

/// Parses a call, if one is next.
pub(crate) fn parse_call(parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
    if word(parser, 0)? != "normalize" || parser.peek_nth_token_ref(1).token != Token::LParen {
        return None;
    }
    let span = parser.next_token().span;
    parser.advance_token();
    Some(arguments(parser).map(|arguments| call("normalize", span, arguments)))
}

fn arguments(parser: &mut Parser) -> Result<Vec<Expr>, ParserError> {
    let mut arguments = vec![parser.parse_expr()?];
    if parser.consume_token(&Token::Comma) {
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
