//! The patterns of `LIKE`.

mod search;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, StringArray};
use datafusion::arrow::compute::like;
use sandbar_common::{Result, bail, error};

use crate::functions::Call;
pub(crate) use search::LikeSearch;

/// A pattern in Arrow's spelling, whose escape character is always the backslash.
#[derive(Clone, Debug, PartialEq)]
pub struct LikePattern(String);

impl LikePattern {
    pub(crate) fn new(pattern: &str, escape: Option<&str>) -> Result<Self> {
        if escape.is_some_and(|escape| escape.chars().count() != 1) {
            bail!(
                InvalidFunctionArgument,
                "Escape string must be a single character"
            );
        }
        let escape = escape.and_then(|escape| escape.chars().next());
        let mut translated = String::new();
        let mut characters = pattern.chars();
        while let Some(mut character) = characters.next() {
            let is_escaped = Some(character) == escape;
            if is_escaped {
                character = match characters.next() {
                    Some(next) if matches!(next, '%' | '_') || Some(next) == escape => next,
                    _ => bail!(
                        InvalidFunctionArgument,
                        "Escape character must be followed by '%', '_' or the escape character itself"
                    ),
                };
            }
            if character == '\\' || (is_escaped && matches!(character, '%' | '_')) {
                translated.push('\\');
            }
            translated.push(character);
        }
        Ok(Self(translated))
    }

    /// Which of these strings match.
    pub fn matches(&self, names: &dyn Array) -> Result<BooleanArray> {
        Ok(like(&names, &StringArray::new_scalar(&self.0))?)
    }
}

/// Arrow's spelling of a pattern, which may come with an escape character.
pub(crate) fn respell(call: &Call) -> Result<ArrayRef> {
    match call.args.len() {
        1 => call.map(|pattern: &str| Ok(LikePattern::new(pattern, None)?.0)),
        _ => call
            .map(|(pattern, escape): (&str, &str)| Ok(LikePattern::new(pattern, Some(escape))?.0)),
    }
}

/// Matches the first argument to a pattern that [`LikeSearch`] takes.
pub(crate) fn matches(call: &Call, pattern: &str) -> Result<ArrayRef> {
    let prepare = |pattern: &str| {
        LikeSearch::new(pattern).ok_or_else(|| error!(Internal, "LIKE has nothing to search for"))
    };
    call.cache(prepare).get(pattern)?.call(call)
}
