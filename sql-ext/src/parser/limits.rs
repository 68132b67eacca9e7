//! Bounds on a statement's size and shape, which keep every later stage within its stack.

use std::thread;

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use sandbar_common::{Error, Result, bail, error};

pub(crate) const MAX_TEXT_BYTES: usize = 2_000_000;
/// Parentheses and brackets inside one another.
const MAX_NESTING: usize = 128;
/// A subquery costs the parser up to three levels of recursion.
pub(super) const MAX_RECURSION: usize = 4 * MAX_NESTING;
/// Postgres's protocol counts them in 16 bits.
pub(super) const MAX_PARAMETERS: usize = 65_535;
/// The height of the tree, to which each link in a chain of operators, `UNION`s or `WITH` queries
/// adds one.
pub(crate) const MAX_DEPTH: usize = 2_000;
/// Subqueries in expressions, inside one another. Each level walks over those inside it again.
pub(crate) const MAX_SUBQUERY_LEVELS: usize = 32;
pub(crate) const MAX_JOINED_TABLES: usize = 256;
/// Trino's default.
pub(crate) const MAX_GROUPING_SETS: usize = 2_048;
/// DataFusion tells the sets apart by a bit for each key.
pub(crate) const MAX_GROUPING_KEYS: usize = 64;
/// Counting a `WITH` query's tables each time that it is used, as the planner copies it.
pub(crate) const MAX_TABLE_REFERENCES: usize = 10_000;

pub(super) fn check_length(sql: &str) -> Result<()> {
    if sql.len() > MAX_TEXT_BYTES {
        bail!(
            QueryTextTooLarge,
            "Query text length ({}) exceeds the maximum length ({MAX_TEXT_BYTES})",
            sql.len()
        );
    }
    Ok(())
}

pub(crate) fn too_deep() -> Error {
    error!(
        QueryTextTooLarge,
        "Statement is too deeply nested: the limits are {MAX_NESTING} levels of parentheses \
         and {MAX_DEPTH} chained operators"
    )
}

/// Runs `parse` on the caller's stack if the statement is small, and otherwise on a stack sized
/// for it: a tree is built, and dropped recursively, before its height is known.
pub(super) fn with_enough_stack<T: Send>(
    tokens: Vec<TokenWithSpan>,
    parse: impl FnOnce(Vec<TokenWithSpan>) -> Result<T> + Send,
) -> Result<T> {
    let nesting = nesting(&tokens);
    if nesting > MAX_NESTING {
        return Err(too_deep());
    }
    if nesting <= 8 && tokens.len() <= 512 {
        return parse(tokens);
    }
    let builder = thread::Builder::new().stack_size((128 << 20) + 256 * tokens.len());
    thread::scope(|scope| {
        builder
            .spawn_scoped(scope, || parse(tokens))
            .map_err(|error| error!(Internal, "Cannot start the parser's thread: {error}"))?
            .join()
            .map_err(|_| error!(Internal, "The parser failed unexpectedly"))?
    })
}

/// The deepest nesting of brackets, or of the forms that nest without them and that the parser's
/// own limit misses: `ARRAY<ARRAY<..`, `int[][]..` and `INTERVAL INTERVAL ..`.
fn nesting(tokens: &[TokenWithSpan]) -> usize {
    let (mut brackets, mut run, mut deepest) = (0usize, 0, 0);
    for token in tokens {
        match &token.token {
            Token::LParen | Token::LBrace | Token::LBracket => brackets += 1,
            Token::RParen | Token::RBrace | Token::RBracket => {
                brackets = brackets.saturating_sub(1)
            }
            _ => {}
        }
        match &token.token {
            Token::RBracket => run += 1,
            Token::Word(word) if matches!(word.keyword, Keyword::ARRAY | Keyword::INTERVAL) => {
                run += 1;
            }
            Token::Lt | Token::LBracket | Token::Number(..) => {}
            _ => run = 0,
        }
        deepest = deepest.max(brackets).max(run);
    }
    deepest
}
