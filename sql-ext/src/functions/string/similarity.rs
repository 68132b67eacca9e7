//! Comparing strings by spelling, sound and stem, and checking their digits.

use rust_stemmers::{Algorithm, Stemmer};
use sandbar_common::{Result, bail, error};

use super::length;
use crate::functions::Registry;
use crate::functions::kernel::require;

/// Bounds the product of two lengths, and with it the time.
const MAX_EDIT_MATRIX: usize = 1_000_000;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "levenshtein_distance",
            "The fewest insertions, deletions and substitutions that turn one string into another.",
        )
        .scalar("(varchar, varchar) -> bigint", |call| {
            call.map(levenshtein_distance)
        });
    registry
        .function(
            "hamming_distance",
            "The number of positions at which two strings of one length differ.",
        )
        .scalar("(varchar, varchar) -> bigint", |call| {
            call.map(|(left, right): (&str, &str)| {
                let distance = strsim::hamming(left, right).map(|distance| distance as i64);
                distance.map_err(|_| {
                    error!(
                        InvalidFunctionArgument,
                        "The strings of hamming_distance must have the same length"
                    )
                })
            })
        });
    registry
        .function("soundex", "The American Soundex code.")
        .scalar("(varchar) -> varchar(4)", |call| call.write(soundex));
    registry
        .function(
            "word_stem",
            "The stem of a word in English, or in the language with a given code.",
        )
        .scalar("(varchar(x)) -> varchar(x)", |call| {
            let stemmer = Stemmer::create(Algorithm::English);
            call.map(|word: &str| Ok(stemmer.stem(word)))
        })
        .scalar("(varchar(x), varchar) -> varchar(x)", |call| {
            call.map(|(word, language): (&str, &str)| {
                Ok(Stemmer::create(algorithm(language)?).stem(word))
            })
        });
    registry
        .function(
            "luhn_check",
            "Whether a string of digits passes the Luhn checksum.",
        )
        .scalar("(varchar) -> boolean", |call| call.map(luhn_check));
}

fn levenshtein_distance((left, right): (&str, &str)) -> Result<i64> {
    let (shorter, longer) = (
        length(left).min(length(right)),
        length(left).max(length(right)),
    );
    require(
        longer * shorter.saturating_sub(1) <= MAX_EDIT_MATRIX,
        "The strings are too long for levenshtein_distance",
    )?;
    Ok(strsim::levenshtein(left, right) as i64)
}

fn soundex(out: &mut String, text: &str) -> Result<()> {
    const DIGITS: &[u8; 26] = b"01230120022455012623010202";
    const LENGTH: usize = 4;
    let mut previous = None;
    for letter in text
        .chars()
        .filter(|c| c.is_alphabetic())
        .flat_map(char::to_uppercase)
    {
        if out.len() == LENGTH {
            break;
        }
        if !letter.is_ascii_uppercase() {
            bail!(
                InvalidFunctionArgument,
                "The letter {letter} has no Soundex code"
            );
        }
        let digit = char::from(DIGITS[letter as usize - 'A' as usize]);
        match previous {
            None => out.push(letter),
            // Unlike vowels, these do not part two letters of one sound.
            Some(_) if matches!(letter, 'H' | 'W') => continue,
            Some(previous) => out.extend((digit != '0' && digit != previous).then_some(digit)),
        }
        previous = Some(digit);
    }
    if previous.is_some() {
        out.extend(std::iter::repeat_n('0', LENGTH - out.len()));
    }
    Ok(())
}

fn algorithm(language: &str) -> Result<Algorithm> {
    Ok(match language {
        "da" => Algorithm::Danish,
        "en" => Algorithm::English,
        "es" => Algorithm::Spanish,
        "fi" => Algorithm::Finnish,
        "fr" => Algorithm::French,
        "it" => Algorithm::Italian,
        "nl" => Algorithm::Dutch,
        "no" => Algorithm::Norwegian,
        "ro" => Algorithm::Romanian,
        "ru" => Algorithm::Russian,
        "sv" => Algorithm::Swedish,
        // Our stemmers lack these, or follow other editions of their rules than Trino's.
        "ca" | "de" | "eu" | "hu" | "hy" | "ir" | "lt" | "pt" | "tr" => bail!(
            NotSupported,
            "word_stem does not support the language '{language}'"
        ),
        _ => bail!(
            InvalidFunctionArgument,
            "Unknown stemmer language: {language}"
        ),
    })
}

fn luhn_check(digits: &str) -> Result<bool> {
    require(
        digits.bytes().all(|byte| byte.is_ascii_digit()),
        "luhn_check takes only digits",
    )?;
    let weighted = digits.bytes().rev().zip([1, 2].into_iter().cycle());
    let products = weighted.map(|(digit, weight)| u64::from(digit - b'0') * weight);
    Ok(!digits.is_empty()
        && products
            .map(|product| product / 10 + product % 10)
            .sum::<u64>()
            % 10
            == 0)
}
