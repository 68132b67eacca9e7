//! Trino's syntax, with the Postgres and Spark spellings whose meaning is plain.

use std::any::TypeId;
use std::cell::Cell;

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::keywords::{
    Keyword, RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS,
};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::parser::{casts, sql_json, string_calls};

#[derive(Debug, Default)]
pub(crate) struct SandbarDialect {
    /// How many more expressions the parser may start. It backtracks, which on nested input can
    /// otherwise take exponential time.
    attempts_left: Cell<usize>,
}

impl SandbarDialect {
    pub(crate) fn for_tokens(count: usize) -> Self {
        let attempts_left = Cell::new(10_000 + 16 * count);
        Self { attempts_left }
    }
}

/// Whether a word that starts a clause of some dialect is an alias, as Trino lets it be. It is if
/// nothing of that clause follows.
fn is_alias_after_all(keyword: Keyword, parser: &Parser) -> bool {
    use Keyword::*;
    const UNRESERVED: [Keyword; 27] = [
        ANALYZE, CLUSTER, CONNECT, DISTRIBUTE, EXCLUDE, EXPLAIN, FORMAT, GLOBAL, LIMIT, MINUS,
        OFFSET, OPEN, OUTPUT, PARTITION, PIVOT, PREWHERE, QUALIFY, RETURNING, SAMPLE, SET,
        SETTINGS, SORT, START, TOP, UNPIVOT, VIEW, WINDOW,
    ];
    const AFTER_ALIAS: [Keyword; 17] = [
        CROSS, EXCEPT, FROM, FULL, GROUP, HAVING, INNER, INTERSECT, JOIN, LEFT, LIMIT, ON, ORDER,
        RIGHT, UNION, USING, WHERE,
    ];
    UNRESERVED.contains(&keyword)
        && match &parser.peek_token_ref().token {
            Token::Word(next) => AFTER_ALIAS.contains(&next.keyword),
            Token::Comma => true,
            // More often than not, these have lost their count.
            Token::RParen | Token::EOF => !matches!(keyword, LIMIT | OFFSET),
            _ => false,
        }
}

impl Dialect for SandbarDialect {
    /// The parser ties `UNNEST` and `E'..'` to the identity of a built-in dialect.
    fn dialect(&self) -> TypeId {
        TypeId::of::<PostgreSqlDialect>()
    }

    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_' || c == '$'
    }

    /// The parser would retry a faulty `CASE` as a column's name, and lose the real error.
    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        use Keyword::{CASE, CAST, EXISTS, EXTRACT, NOT, TRIM};
        matches!(keyword, CASE | CAST | EXISTS | EXTRACT | NOT | TRIM)
    }

    fn is_column_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        !RESERVED_FOR_COLUMN_ALIAS.contains(keyword) || is_alias_after_all(*keyword, parser)
    }

    fn is_table_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        !RESERVED_FOR_TABLE_ALIAS.contains(keyword) || is_alias_after_all(*keyword, parser)
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let Some(attempts_left) = self.attempts_left.get().checked_sub(1) else {
            return Some(Err(ParserError::RecursionLimitExceeded));
        };
        self.attempts_left.set(attempts_left);
        let special_calls = [
            casts::parse_cast,
            casts::parse_address,
            sql_json::parse_call,
            string_calls::parse_call,
        ];
        if let Some(call) = special_calls.iter().find_map(|parse| parse(parser)) {
            return Some(call);
        }
        // Left alone, the parser takes `VALUES` for a subquery only after `IN` and `EXISTS`.
        if parser.get_current_token().token == Token::LParen
            && parser.peek_keyword(Keyword::VALUES)
            && parser.peek_nth_token_ref(1).token == Token::LParen
        {
            return Some(parser.parse_query().map(Expr::Subquery));
        }
        // Left alone, the parser reads these as column names and reports the fault further on.
        let next = parser.peek_token_ref();
        let starts_clause = matches!(&next.token, Token::Word(word) if matches!(
            word.keyword,
            Keyword::SELECT | Keyword::FROM | Keyword::WHERE | Keyword::GROUP | Keyword::ORDER
                | Keyword::HAVING | Keyword::UNION | Keyword::JOIN
        ));
        let follows_period = parser.get_current_token().token == Token::Period;
        (starts_clause && !follows_period).then(|| parser.expected_ref("an expression", next))
    }

    /// Left alone, the parser reads `a IS DISTINCT FROM b AND c` as `a IS DISTINCT FROM (b AND c)`.
    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        use Keyword::{DISTINCT, FROM, IS, NOT};
        let operator = if parser.parse_keywords(&[IS, DISTINCT, FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) {
            Expr::IsNotDistinctFrom
        } else {
            return None;
        };
        // The left side is copied, so a chain of these would take quadratic time.
        if matches!(left, Expr::IsDistinctFrom(..) | Expr::IsNotDistinctFrom(..)) {
            return Some(parser.expected_ref("parentheses", parser.get_current_token()));
        }
        let right = parser.parse_subexpr(precedence);
        Some(right.map(|right| operator(Box::new(left.clone()), Box::new(right))))
    }

    /// Left alone, `||` binds as tightly as `*`.
    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        let is_next = parser.peek_token_ref().token == Token::StringConcat;
        is_next.then(|| Ok(self.prec_value(Precedence::PlusMinus) - 1))
    }

    fn supports_lambda_functions(&self) -> bool {
        true
    }

    fn supports_window_function_null_treatment_arg(&self) -> bool {
        true
    }

    fn supports_table_versioning(&self) -> bool {
        true
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_group_by_expr(&self) -> bool {
        true
    }

    fn supports_window_clause_named_window_reference(&self) -> bool {
        true
    }

    fn supports_parens_around_table_factor(&self) -> bool {
        true
    }

    fn supports_match_recognize(&self) -> bool {
        true
    }

    fn supports_array_typedef_with_brackets(&self) -> bool {
        true
    }

    fn supports_unicode_string_literal(&self) -> bool {
        true
    }

    fn supports_string_escape_constant(&self) -> bool {
        true
    }

    fn supports_numeric_literal_underscores(&self) -> bool {
        true
    }

    fn supports_comma_separated_trim(&self) -> bool {
        true
    }

    fn allow_extract_custom(&self) -> bool {
        true
    }
}
