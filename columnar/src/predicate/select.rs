//! Runs a predicate on compact blocks: by a kernel on integers, once for each entry of a
//! dictionary, and otherwise through DataFusion on the rows that are still wanted.

use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, NullArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_expr::PhysicalExprRef;
use hashbrown::HashMap;

use super::{Predicate, Shape, Test};
use crate::block::{Block, Values, holds};
use crate::codes::Codes;
use crate::integers::{Integers, integer_of};
use crate::mask::{Picked, RowMask};

/// A hint that keeps more of a block's rows than this is left out for the next blocks: twice as
/// many each time, up to a limit, as rows further on may be different.
const MAX_KEPT_PER_MILLE: usize = 750;
const MAX_REST: usize = 32;

/// One block of each of the schema's columns. Only those that the predicate reads are asked for.
type Blocks<'a> = &'a dyn Fn(usize) -> &'a Block;

/// Applies predicates, and remembers their verdicts on the dictionaries that blocks share.
#[derive(Default)]
pub struct RowFilter {
    /// Both are by [`Test::id`].
    verdicts: HashMap<usize, Verdicts>,
    records: HashMap<usize, Record>,
}

/// How a hint has done lately.
#[derive(Default)]
struct Record {
    kept_per_mille: usize,
    rest: usize,
    blocks_to_skip: usize,
}

struct Verdicts {
    /// Held so that its address is not reused.
    _expr: PhysicalExprRef,
    entries: ArrayRef,
    /// `None` if the test fails on some entry, which may belong to no wanted row.
    passing: Option<Passing>,
}

struct Passing {
    flags: Vec<bool>,
    codes: Vec<u64>,
}

impl RowFilter {
    /// Removes from `mask` the rows that do not pass.
    pub fn apply<'a>(
        &mut self,
        predicate: &Predicate,
        blocks: Blocks<'a>,
        mask: &mut RowMask,
    ) -> Result<()> {
        let schema = &predicate.schema;
        for tests in predicate.tests.chunk_by(|a, b| a.is_hint && b.is_hint) {
            match tests {
                _ if mask.is_empty() => break,
                [test] if !test.is_hint => self.apply_test(test, schema, blocks, mask)?,
                hints => self.apply_hints(hints, schema, blocks, mask),
            }
        }
        Ok(())
    }

    /// Applies those that have been removing rows, the most selective first.
    fn apply_hints<'a>(
        &mut self,
        hints: &[Test],
        schema: &Schema,
        blocks: Blocks<'a>,
        mask: &mut RowMask,
    ) {
        let mut hints: Vec<_> = hints.iter().collect();
        hints.sort_by_cached_key(|hint| self.records.entry(hint.id()).or_default().kept_per_mille);
        let mut seen = mask.count();
        for hint in hints {
            if seen == 0 || (self.record(hint).is_resting() && !hint.is_range_on_integers()) {
                continue;
            }
            let mut narrowed = mask.clone();
            // A hint may fail on a row that the plan above would have dropped first.
            if let Ok(()) = self.apply_test(hint, schema, blocks, &mut narrowed) {
                *mask = narrowed;
            }
            let kept = mask.count();
            self.record(hint).note(seen, kept);
            seen = kept;
        }
    }

    fn record(&mut self, hint: &Test) -> &mut Record {
        self.records.entry(hint.id()).or_default()
    }

    fn apply_test<'a>(
        &mut self,
        test: &Test,
        schema: &Schema,
        blocks: Blocks<'a>,
        mask: &mut RowMask,
    ) -> Result<()> {
        let only_block = match test.columns[..] {
            [column] => Some(blocks(column)),
            _ => None,
        };
        let values = only_block.map(|block| &block.values);
        if let Some(Values::Dictionary { entries, codes }) = values
            && let Some(passing) = self.passing_entries(test, schema, entries)
        {
            passing.keep(codes, mask);
            return Ok(());
        }
        if let Shape::Any(branches) = &test.shape
            && matches!(values, None | Some(Values::Integers(_)))
        {
            let mut failed = mask.clone();
            for branch in branches {
                let mut passed = failed.clone();
                self.apply(branch, blocks, &mut passed)?;
                failed.subtract(&passed);
            }
            mask.subtract(&failed);
            return Ok(());
        }
        match run_kernel(&test.shape, blocks, mask) {
            Some(()) => Ok(()),
            None => evaluate_rows(test, schema, blocks, mask),
        }
    }

    fn passing_entries(
        &mut self,
        test: &Test,
        schema: &Schema,
        entries: &ArrayRef,
    ) -> Option<&Passing> {
        let key = test.id();
        let known = self.verdicts.get(&key);
        if !known.is_some_and(|known| Arc::ptr_eq(&known.entries, entries)) {
            let passed = test.evaluate(schema, entries.len(), |_| Ok(Arc::clone(entries)));
            let verdicts = Verdicts {
                _expr: Arc::clone(&test.expr),
                entries: Arc::clone(entries),
                passing: passed.ok().map(|passed| Passing {
                    flags: passed.iter().collect(),
                    codes: passed.set_indices().map(|code| code as u64).collect(),
                }),
            };
            self.verdicts.insert(key, verdicts);
        }
        self.verdicts.get(&key)?.passing.as_ref()
    }
}

impl Passing {
    fn keep(&self, codes: &Codes, mask: &mut RowMask) {
        let fitting = self.codes.partition_point(|code| *code <= codes.capacity());
        match self.codes[..fitting] {
            [] => mask.clear(),
            [first, .., last] if last - first + 1 == fitting as u64 => {
                codes.keep_between(mask, first, last);
            }
            ref few @ [first, ..] if few.len() <= 4 => {
                let wanted = [0, 1, 2, 3].map(|at| few.get(at).copied().unwrap_or(first));
                codes.keep_one_of(mask, wanted);
            }
            _ => codes.keep(mask, |code| self.flags[code as usize]),
        }
    }
}

/// `None` if there is no kernel for this shape on these blocks.
fn run_kernel<'a>(shape: &Shape, blocks: Blocks<'a>, mask: &mut RowMask) -> Option<()> {
    let integers = |column: usize, mask: &mut RowMask| -> Option<&'a Integers> {
        let block = blocks(column);
        let Values::Integers(integers) = &block.values else {
            return None;
        };
        remove_nulls(block, mask);
        Some(integers)
    };
    match shape {
        Shape::Range { term, lower, upper } => {
            let (low, high) = (inclusive(lower, 1)?, inclusive(upper, -1)?);
            integers(term.as_column()?, mask)?.keep_between(mask, low, high);
        }
        Shape::OneOf {
            term,
            integers: Some(set),
            ..
        } => integers(term.as_column()?, mask)?.keep_members(mask, set),
        Shape::MayBeKey { column, filter } => integers(*column, mask)?.keep_keys(mask, filter),
        Shape::Compare {
            left,
            right,
            accepts,
        } => {
            let (left, right) = (integers(*left, mask)?, integers(*right, mask)?);
            left.keep_ordered(mask, right, accepts);
        }
        Shape::IsNull(term) => match &blocks(term.as_column()?).nulls {
            Some(nulls) => mask.subtract_bits(nulls.inner()),
            None => mask.clear(),
        },
        Shape::IsNotNull(term) => remove_nulls(blocks(term.as_column()?), mask),
        Shape::Never => mask.clear(),
        Shape::OneOf { .. } | Shape::Any(_) | Shape::Opaque => return None,
    }
    Some(())
}

fn remove_nulls(block: &Block, mask: &mut RowMask) {
    if let Some(nulls) = &block.nulls {
        mask.intersect_bits(nulls.inner());
    }
}

/// The nearest integer inside a range, at the end from which `inwards` points into it.
pub(super) fn inclusive(end: &Bound<ScalarValue>, inwards: i128) -> Option<i128> {
    match end {
        Included(value) => integer_of(value),
        Excluded(value) => integer_of(value)?.checked_add(inwards),
        Unbounded => Some(-inwards * i128::MAX),
    }
}

fn evaluate_rows<'a>(
    test: &Test,
    schema: &Schema,
    blocks: Blocks<'a>,
    mask: &mut RowMask,
) -> Result<()> {
    // A kernel that gave up halfway may have removed the last rows.
    if mask.is_empty() {
        return Ok(());
    }
    let picked = mask.picked();
    let passed = test.evaluate(schema, mask.count(), |column| {
        blocks(column).gather(&picked, schema.field(column).data_type())
    })?;
    match &picked {
        Picked::All => mask.intersect_bits(&passed),
        Picked::Rows(rows) => {
            mask.clear();
            for at in passed.set_indices() {
                mask.insert(rows.value(at).into());
            }
        }
    }
    Ok(())
}

impl Predicate {
    /// Which of `len` rows pass, given each column that the predicate reads as an array.
    pub fn evaluate(
        &self,
        len: usize,
        column: impl Fn(usize) -> Result<ArrayRef>,
    ) -> Result<BooleanBuffer> {
        let mut passed = BooleanBuffer::new_set(len);
        for test in &self.tests {
            passed = &passed & &test.evaluate(&self.schema, len, &column)?;
        }
        Ok(passed)
    }
}

impl Test {
    fn id(&self) -> usize {
        Arc::as_ptr(&self.expr).addr()
    }

    fn evaluate(
        &self,
        schema: &Schema,
        len: usize,
        column: impl Fn(usize) -> Result<ArrayRef>,
    ) -> Result<BooleanBuffer> {
        let input_schema = self.input_schema.get_or_init(|| {
            let unread = Arc::new(Field::new("", DataType::Null, true));
            let mut fields = vec![unread; schema.fields().len()];
            for &column in &self.columns {
                fields[column] = Arc::clone(&schema.fields()[column]);
            }
            Arc::new(Schema::new(fields))
        });
        let mut arrays = vec![Arc::new(NullArray::new(len)) as ArrayRef; schema.fields().len()];
        for &index in &self.columns {
            arrays[index] = column(index)?;
        }
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        let batch = RecordBatch::try_new_with_options(Arc::clone(input_schema), arrays, &options)?;
        let result = self.expr.evaluate(&batch)?.into_array(len)?;
        if result.data_type().is_null() {
            return Ok(BooleanBuffer::new_unset(len));
        }
        Ok(holds(as_boolean_array(&result)?))
    }

    /// Such a test costs next to nothing where it removes nothing, as block bounds settle it.
    fn is_range_on_integers(&self) -> bool {
        matches!(&self.shape, Shape::Range { term, lower, upper }
            if term.as_column().is_some() && inclusive(lower, 1).and(inclusive(upper, -1)).is_some())
    }
}

impl Record {
    fn is_resting(&mut self) -> bool {
        let is_resting = self.blocks_to_skip > 0;
        self.blocks_to_skip = self.blocks_to_skip.saturating_sub(1);
        is_resting
    }

    fn note(&mut self, seen: usize, kept: usize) {
        self.kept_per_mille = kept * 1000 / seen;
        self.rest = match self.kept_per_mille > MAX_KEPT_PER_MILLE {
            true => (self.rest * 2).clamp(1, MAX_REST),
            false => 0,
        };
        self.blocks_to_skip = self.rest;
    }
}
