//! Passes over one statement's tokens, for what sqlparser's dialects cannot express.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};
use sandbar_common::{Result, bail};

use super::limits::MAX_PARAMETERS;

/// How the words that [`fold_case`] changed were written.
#[derive(Default)]
pub(crate) struct Spellings(HashMap<Location, String>);

impl Spellings {
    pub(crate) fn of<'a>(&'a self, ident: &'a Ident) -> &'a str {
        self.0.get(&ident.span.start).unwrap_or(&ident.value)
    }
}

/// Puts every word in lower case. As in Trino, quotes do not make a name case-sensitive.
pub(super) fn fold_case(tokens: &mut [TokenWithSpan]) -> Spellings {
    let mut spellings = Spellings::default();
    let in_types = within_nested_types(tokens);
    for (token, is_in_type) in tokens.iter_mut().zip(in_types) {
        if let Token::Word(word) = &mut token.token
            && !(is_in_type && word.quote_style.is_some())
            && word
                .value
                .chars()
                .any(|c| !c.is_ascii() || c.is_ascii_uppercase())
        {
            let folded = word.value.to_lowercase();
            let written = std::mem::replace(&mut word.value, folded);
            spellings.0.insert(token.span.start, written);
        }
    }
    spellings
}

/// Whether each token is inside `AS ROW(..)`, `AS ARRAY(..)` or `AS MAP(..)`. A field that is quoted
/// there keeps its case, which shows when the row becomes JSON.
fn within_nested_types(tokens: &[TokenWithSpan]) -> Vec<bool> {
    let mut depth = 0;
    let opens_type = |at: usize| {
        let is_nested = [Keyword::ROW, Keyword::ARRAY, Keyword::MAP]
            .map(|keyword| is(tokens.get(at - 1), keyword));
        is(tokens.get(at - 2), Keyword::AS) && is_nested.contains(&true)
    };
    let depths = tokens.iter().enumerate().map(|(at, token)| {
        match token.token {
            Token::LParen if depth > 0 || (at >= 2 && opens_type(at)) => depth += 1,
            Token::RParen if depth > 0 => depth -= 1,
            _ => {}
        }
        depth > 0
    });
    depths.collect()
}

/// Spells every parameter `$n`, and returns how many values the statement takes.
pub(super) fn number_parameters(tokens: &mut [TokenWithSpan]) -> Result<usize> {
    let (mut anonymous, mut highest) = (0, 0);
    for token in tokens {
        let Token::Placeholder(name) = &mut token.token else {
            continue;
        };
        let number = if name == "?" {
            anonymous += 1;
            anonymous
        } else {
            let number = name
                .strip_prefix('$')
                .and_then(|digits| digits.parse().ok());
            let Some(number @ 1..) = number else {
                let Location { line, column } = token.span.start;
                bail!(
                    SyntaxError,
                    "line {line}:{column}: Expected a parameter such as $1 or ?, found {name}. \
                     A name that starts with $ needs double quotes"
                );
            };
            highest = highest.max(number);
            number
        };
        if number > MAX_PARAMETERS {
            bail!(
                InvalidParameterUsage,
                "A statement can have at most {MAX_PARAMETERS} parameters"
            );
        }
        *name = format!("${number}");
    }
    if anonymous > 0 && highest > 0 {
        bail!(
            InvalidParameterUsage,
            "A statement cannot mix ? and $n parameters"
        );
    }
    Ok(anonymous.max(highest))
}

/// Respells `[FOR] {VERSION | TIMESTAMP} AS OF` as the two clauses after which sqlparser takes any
/// expression: `TIMESTAMP AS OF` for a time, and `FOR SYSTEM_TIME AS OF` for a version.
pub(super) fn respell_time_travel(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut respelt: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let mut rest = tokens.into_iter();
    while let Some(mut token) = rest.next() {
        let ahead = rest.as_slice();
        if let Token::Word(word) = &mut token.token
            && word.quote_style.is_none()
        {
            let clause: &[&str] = match word.value.as_str() {
                "version" | "system_version" if starts_as_of(ahead) => &["for", "system_time"],
                "timestamp" | "system_time" if starts_as_of(ahead) => &["timestamp"],
                // These start Snowflake's time travel. To us they are ordinary aliases.
                "at" | "before" | "changes" if !is(ahead.first(), Keyword::TIME) => {
                    word.keyword = Keyword::NoKeyword;
                    &[]
                }
                _ => &[],
            };
            if !clause.is_empty() {
                respelt.pop_if(|previous| is(Some(previous), Keyword::FOR));
                let spell = |word: &&str| TokenWithSpan::new(Token::make_keyword(word), token.span);
                respelt.extend(clause.iter().map(spell));
                continue;
            }
        }
        respelt.push(token);
    }
    respelt
}

/// Whether `AS OF` and a value follow, rather than the alias in `SELECT version AS of FROM ..`.
fn starts_as_of(tokens: &[TokenWithSpan]) -> bool {
    let [first, second, value, ..] = tokens else {
        return false;
    };
    let ends_alias =
        matches!(value.token, Token::Comma | Token::RParen) || is(Some(value), Keyword::FROM);
    is(Some(first), Keyword::AS) && is(Some(second), Keyword::OF) && !ends_alias
}

fn is(token: Option<&TokenWithSpan>, keyword: Keyword) -> bool {
    token.is_some_and(|t| matches!(&t.token, Token::Word(word) if word.keyword == keyword))
}

/// Turns `0x1F`, `0o17` and `0b11` into plain numbers. sqlparser reads the first as a binary string,
/// and the others as a zero with an alias.
pub(super) fn respell_numbers(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let mut respelt = Vec::with_capacity(tokens.len());
    let mut rest = tokens.into_iter().peekable();
    while let Some(mut token) = rest.next() {
        let (start, end) = (token.span.start, token.span.end);
        let is_joined = |next: &TokenWithSpan| {
            next.span.start == end
                && matches!(&next.token, Token::Word(word) if word.quote_style.is_none())
        };
        let written = match &token.token {
            Token::HexStringLiteral(digits)
                if end.column == start.column + digits.len() as u64 + 2
                    && end.line == start.line =>
            {
                format!("0x{digits}")
            }
            Token::Number(digits, _) if let Some(word) = rest.next_if(is_joined) => {
                format!("{digits}{word}").to_lowercase()
            }
            _ => {
                respelt.push(token);
                continue;
            }
        };
        let mut radixes = [("0x", 16), ("0o", 8), ("0b", 2)].into_iter();
        let value = radixes.find_map(|(prefix, radix)| {
            i64::from_str_radix(&written.strip_prefix(prefix)?.replace('_', ""), radix).ok()
        });
        let Some(value) = value else {
            bail!(
                SyntaxError,
                "line {}:{}: Invalid numeric literal: {written}",
                start.line,
                start.column
            );
        };
        token.token = Token::Number(value.to_string(), false);
        respelt.push(token);
    }
    Ok(respelt)
}
