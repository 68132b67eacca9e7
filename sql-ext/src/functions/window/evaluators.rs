//! Window functions that see a whole partition, so that their arguments may differ by row.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::common::{self, ScalarValue};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, WindowUDF, WindowUDFImpl};
use sandbar_common::{Result, bail};
use serde::{Deserialize, Serialize};

use super::matches::{matches, result_type};
use crate::functions::nested::{NO_VALUE, chain, is_null, pick};
use crate::functions::{ANY_ARGUMENTS, Site};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Kind {
    Lag,
    Lead,
    LastValue,
    Matches,
    NthValue,
    Ntile,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Lag => "lag",
            Self::Lead => "lead",
            Self::LastValue => "last_value",
            Self::Matches => "matches",
            Self::NthValue => "nth_value",
            Self::Ntile => "ntile",
        }
    }

    pub fn udwf(self, site: &Site) -> Arc<WindowUDF> {
        Arc::new(WindowUDF::from(Positional {
            kind: self,
            ignores_nulls: site.ignores_nulls(),
        }))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Positional {
    kind: Kind,
    /// DataFusion's own flag for this is lost on the way to a worker.
    ignores_nulls: bool,
}

impl WindowUDFImpl for Positional {
    fn name(&self) -> &str {
        self.kind.name()
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn field(&self, args: WindowUDFFieldArgs) -> common::Result<FieldRef> {
        let data_type = match (self.kind, args.input_fields().first()) {
            (Kind::Matches, _) => result_type(),
            (_, first) => first.map_or(DataType::Null, |field| field.data_type().clone()),
        };
        Ok(Arc::new(Field::new(args.name(), data_type, true)))
    }

    fn partition_evaluator(
        &self,
        _: PartitionEvaluatorArgs,
    ) -> common::Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(Evaluator {
            kind: self.kind,
            ignores_nulls: self.ignores_nulls,
            candidates: None,
            row: 0,
        }))
    }
}

/// Serves one partition.
#[derive(Debug)]
struct Evaluator {
    kind: Kind,
    ignores_nulls: bool,
    candidates: Option<Vec<usize>>,
    /// The row whose frame comes next.
    row: usize,
}

/// The rows that offsets count.
fn candidates(values: &ArrayRef, ignores_nulls: bool) -> Vec<usize> {
    let skipped = values.logical_nulls().filter(|_| ignores_nulls);
    let rows = 0..values.len();
    rows.filter(|row| !is_null(&skipped, *row)).collect()
}

fn integer(values: &ArrayRef, row: usize) -> Option<i64> {
    let values = values.as_primitive::<Int64Type>();
    values.is_valid(row).then(|| values.value(row))
}

impl Evaluator {
    fn shifted(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let candidates = candidates(&arguments[0], self.ignores_nulls);
        let has_default = arguments.len() > 2;
        let mut positions = Vec::with_capacity(rows);
        for row in 0..rows {
            let offset = match arguments.get(1).map_or(Some(1), |it| integer(it, row)) {
                Some(offset @ 0..) => offset as usize,
                Some(_) => bail!(InvalidFunctionArgument, "Offset must be at least 0"),
                None => bail!(InvalidFunctionArgument, "Offset must not be null"),
            };
            let found = if offset == 0 {
                Some(row)
            } else if self.kind == Kind::Lag {
                let before = candidates.partition_point(|other| *other < row);
                before.checked_sub(offset).map(|at| candidates[at])
            } else {
                let after = candidates.partition_point(|other| *other <= row);
                candidates[after..].get(offset - 1).copied()
            };
            let found = found.or(has_default.then_some(rows + row));
            positions.push(found.map_or(NO_VALUE, |position| position as u32));
        }
        // The values, and then the defaults.
        pick(&chain(arguments.iter().step_by(2))?, &positions)
    }

    fn in_frame(&mut self, arguments: &[ArrayRef], frame: &Range<usize>) -> Result<Option<usize>> {
        let all = self
            .candidates
            .get_or_insert_with(|| candidates(&arguments[0], self.ignores_nulls));
        let before = |end: usize| all.partition_point(|row| *row < end);
        let inside = &all[before(frame.start)..before(frame.end.max(frame.start))];
        self.row += 1;
        if self.kind == Kind::LastValue {
            return Ok(inside.last().copied());
        }
        match integer(&arguments[1], self.row - 1).filter(|_| !frame.is_empty()) {
            Some(n @ 1..) => Ok(inside.get(n as usize - 1).copied()),
            Some(_) => bail!(InvalidFunctionArgument, "Offset must be at least 1"),
            None => Ok(None),
        }
    }
}

/// The rows left over go one each to the first buckets.
fn ntile(buckets: &ArrayRef, rows: i64) -> Result<ArrayRef> {
    let tiles = (0..rows).map(|row| match integer(buckets, row as usize) {
        Some(buckets @ 1..) => {
            let (size, extra) = (rows / buckets, rows % buckets);
            Ok(Some(match row < (size + 1) * extra {
                true => row / (size + 1) + 1,
                false => (row - extra) / size + 1,
            }))
        }
        Some(_) => bail!(InvalidFunctionArgument, "Buckets must be greater than 0"),
        None => Ok(None),
    });
    Ok(Arc::new(tiles.collect::<Result<Int64Array>>()?))
}

impl PartitionEvaluator for Evaluator {
    fn uses_window_frame(&self) -> bool {
        matches!(self.kind, Kind::LastValue | Kind::NthValue)
    }

    fn evaluate_all(&mut self, arguments: &[ArrayRef], rows: usize) -> common::Result<ArrayRef> {
        Ok(match self.kind {
            Kind::Matches => matches(arguments, rows),
            Kind::Ntile => ntile(&arguments[0], rows as i64),
            _ => self.shifted(arguments, rows),
        }?)
    }

    fn evaluate(
        &mut self,
        arguments: &[ArrayRef],
        frame: &Range<usize>,
    ) -> common::Result<ScalarValue> {
        match self.in_frame(arguments, frame)? {
            Some(row) => ScalarValue::try_from_array(&arguments[0], row),
            None => ScalarValue::try_from(arguments[0].data_type()),
        }
    }
}
