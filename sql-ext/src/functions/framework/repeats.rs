//! Spares a costly kernel the texts that it has just seen, as real columns repeat a few often.

use std::hash::BuildHasher;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::logical_expr::ColumnarValue;
use foldhash::fast::FixedState;
use sandbar_common::Result;

use super::Call;

/// How many texts are remembered. One that is pushed out is only computed again.
const SLOTS: usize = 8192;

/// After so many rows, the search for repeats ends unless one row in eight has been one.
const TRIAL_ROWS: usize = 512;

impl Call<'_> {
    /// Runs `kernel` on the distinct texts of the first argument, if the others are constant.
    pub fn once_per_text(&self, kernel: impl Fn(&Call) -> Result<ArrayRef>) -> Result<ArrayRef> {
        let is_constant = |argument: &ColumnarValue| matches!(argument, ColumnarValue::Scalar(_));
        let (texts, (firsts, numbers)) = match self.args {
            [ColumnarValue::Array(texts), others @ ..] if others.iter().all(is_constant) => {
                match texts.as_string_view_opt().and_then(find_repeats) {
                    Some(found) => (texts, found),
                    None => return kernel(self),
                }
            }
            _ => return kernel(self),
        };
        let mut args = self.args.to_vec();
        args[0] = take(texts, &firsts, None)?.into();
        let results = kernel(&Call {
            rows: firsts.len(),
            args: &args,
            held: args.iter().map(|_| Default::default()).collect(),
            ..*self
        })?;
        Ok(take(&results, &numbers, None)?)
    }
}

/// The rows that must be computed, and for every row which of those has its text.
fn find_repeats(texts: &StringViewArray) -> Option<(UInt32Array, UInt32Array)> {
    if texts.len() < TRIAL_ROWS {
        return None;
    }
    let mut slots = vec![0_u32; SLOTS];
    let mut seen: Vec<Option<&str>> = Vec::with_capacity(texts.len());
    let (mut firsts, mut numbers) = (Vec::new(), Vec::with_capacity(texts.len()));
    for (row, text) in texts.iter().enumerate() {
        if row == TRIAL_ROWS && firsts.len() > TRIAL_ROWS / 8 * 7 {
            return None;
        }
        let hash = FixedState::default().hash_one(text.unwrap_or_default());
        let slot = &mut slots[hash as usize % SLOTS];
        if seen.get(*slot as usize) != Some(&text) {
            *slot = seen.len() as u32;
            seen.push(text);
            firsts.push(row as u32);
        }
        numbers.push(*slot);
    }
    Some((firsts.into(), numbers.into()))
}
