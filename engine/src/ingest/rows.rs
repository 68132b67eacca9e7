//! The rows that some messages have become, and the messages that could not.

use std::ops::Range;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::{concat_batches, filter_record_batch};
use sandbar_common::{Error, ErrorKind, Result};

/// Into how many parts rows are cut when one of them fails.
const PARTS: usize = 8;

#[derive(Default)]
pub struct Rows {
    /// `None` if no message is left.
    pub(super) batch: Option<RecordBatch>,
    /// The position of each row's message.
    pub(super) messages: Vec<usize>,
    /// The positions of the bad messages, in no order, and what is wrong with each.
    pub bad: Vec<(usize, Error)>,
    /// Whether some message has a value for which the table has no place.
    pub has_unknown_keys: bool,
}

impl Rows {
    /// `attempt` makes the rows for a range of `messages`, or fails if any of those is bad.
    pub(crate) fn sift(
        messages: &[usize],
        bad: Vec<(usize, Error)>,
        attempt: impl Fn(Range<usize>) -> Result<RecordBatch>,
    ) -> Result<Self> {
        let mut rows = Self {
            bad,
            ..Self::default()
        };
        let mut batches = Vec::new();
        let mut untried = Vec::from_iter(Some(0..messages.len()).filter(|it| !it.is_empty()));
        while let Some(range) = untried.pop() {
            match attempt(range.clone()) {
                Ok(batch) => {
                    batches.push(batch);
                    rows.messages.extend(&messages[range]);
                }
                Err(error) if error.code().kind() != ErrorKind::User => return Err(error),
                Err(error) if range.len() == 1 => rows.bad.push((messages[range.start], error)),
                Err(_) => {
                    let step = range.len().div_ceil(PARTS);
                    let starts = range.clone().step_by(step).rev();
                    untried.extend(starts.map(|start| start..range.end.min(start + step)));
                }
            }
        }
        rows.batch = match &batches[..] {
            [first, _, ..] => Some(concat_batches(first.schema_ref(), &batches)?),
            _ => batches.pop(),
        };
        Ok(rows)
    }

    pub fn count(&self) -> usize {
        self.messages.len()
    }

    /// Forgets the other messages, good or bad.
    pub fn retain(&mut self, keep: impl Fn(usize) -> bool) -> Result<()> {
        let kept = BooleanArray::from(Vec::from_iter(self.messages.iter().map(|it| keep(*it))));
        if let Some(batch) = &mut self.batch {
            *batch = filter_record_batch(batch, &kept)?;
        }
        self.messages.retain(|message| keep(*message));
        self.bad.retain(|(message, _)| keep(*message));
        Ok(())
    }
}
