//! Respells the parts of `MATCH_RECOGNIZE` that sqlparser cannot read, or would take for parameters.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use itertools::Itertools;
use sandbar_common::{Result, bail};

/// The functions before which `RUNNING` and `FINAL` are known not to be names.
const NAVIGATIONS: [&str; 8] = [
    "first",
    "last",
    "count",
    "sum",
    "avg",
    "min",
    "max",
    "array_agg",
];

/// sqlparser takes the clause only after a table's name, so `input MATCH_RECOGNIZE (..)` becomes
/// `(input CROSS JOIN match_input MATCH_RECOGNIZE (..))`.
///
/// Makes `PATTERN (..) [SUBSET ..]` a pattern of one name, which is the text of both with `;`
/// between them. Drops `RUNNING` and `FINAL`, which agree at the last row of a match.
/// `count(a.*)` counts the labels of `a`'s rows.
pub(super) fn respell(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let is = |at: usize, words: &[&str]| {
        matches!(tokens.get(at).map(|it| &it.token), Some(Token::Word(word))
            if word.quote_style.is_none() && words.contains(&word.value.as_str()))
    };
    if !(0..tokens.len()).any(|at| is(at, &["define"])) {
        return Ok(tokens);
    }
    let opens = |at: usize| tokens.get(at).is_some_and(|it| it.token == Token::LParen);
    let mut respelt: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    // Where each open parenthesis is, in `tokens` and in `respelt`.
    let mut open: Vec<(usize, usize)> = Vec::new();
    let follows = |at: usize, word: &str| at > 0 && is(at - 1, &[word]);
    let (mut at, mut clauses_open) = (0, 0);
    while let Some(token) = tokens.get(at) {
        let is_semantics = clauses_open > 0
            && is(at, &["running", "final"])
            && is(at + 1, &NAVIGATIONS)
            && opens(at + 2);
        let spell = |new: Token| TokenWithSpan::new(new, token.span);
        if is(at, &["match_recognize"]) && opens(at + 1) {
            respelt.insert(start_of_last_relation(&respelt), spell(Token::LParen));
            respelt.extend(
                ["cross", "join", "match_input"]
                    .map(Token::make_keyword)
                    .map(spell),
            );
        } else if token.token == Token::LParen {
            open.push((at, respelt.len()));
            clauses_open += usize::from(follows(at, "match_recognize"));
        } else if token.token == Token::RParen
            && let Some((start, respelt_start)) = open.pop()
        {
            if follows(start, "match_recognize") {
                clauses_open -= 1;
                respelt.push(token.clone());
            }
            if follows(start, "pattern") && is(at + 1, &["define", "subset"]) {
                if clauses_open == 0 {
                    bail!(
                        NotSupported,
                        "Row pattern recognition in a window is not supported. Use MATCH_RECOGNIZE"
                    );
                }
                let end = (at + 1..tokens.len())
                    .find(|at| is(*at, &["define"]))
                    .unwrap_or(tokens.len());
                let text = |part: &[TokenWithSpan]| part.iter().map(|it| &it.token).join(" ");
                let subsets = tokens.get(at + 2..end).unwrap_or_default();
                let name = format!("{};{}", text(&tokens[start + 1..at]), text(subsets));
                respelt.truncate(respelt_start + 1);
                respelt.push(TokenWithSpan::new(
                    Token::make_word(&name, Some('"')),
                    token.span,
                ));
                at = end - 1;
            }
        }

        let counts_rows =
            at >= 4 && is(at - 4, &["count"]) && tokens[at - 1].token == Token::Period;
        if clauses_open > 0 && counts_rows && token.token == Token::Mul {
            respelt.push(TokenWithSpan::new(
                Token::make_word("$label", Some('"')),
                token.span,
            ));
        } else if !is_semantics {
            respelt.push(token.clone());
        }
        at += 1;
    }
    Ok(respelt)
}

fn start_of_last_relation(tokens: &[TokenWithSpan]) -> usize {
    let mut depth = 0;
    let before = tokens.iter().rposition(|token| {
        depth += i32::from(token.token == Token::RParen) - i32::from(token.token == Token::LParen);
        match &token.token {
            Token::Word(word) if word.quote_style.is_none() => {
                depth == 0 && matches!(word.value.as_str(), "from" | "join")
            }
            Token::Comma => depth == 0,
            _ => depth < 0,
        }
    });
    before.map_or(0, |before| before + 1)
}
