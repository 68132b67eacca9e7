//! Window functions, each computed for many partitions in one pass.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, UInt64Array};
use arrow::compute::{concat, take};
use arrow::datatypes::Schema;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_window::lead_lag::{lag_udwf, lead_udwf};
use datafusion::functions_window::nth_value::{first_value_udwf, last_value_udwf};
use datafusion::functions_window::rank::{dense_rank_udwf, rank_udwf};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::windows::{StandardWindowExpr, WindowUDFExpr};

use super::aggregate::Aggregate;
use super::frame::{Edge, Frame};
use super::layout::{Layout, Place};

#[derive(Debug)]
pub(super) struct Function {
    pub expr: Arc<dyn WindowExpr>,
    pub kind: Kind,
}

#[derive(Debug)]
pub(super) enum Kind {
    RowNumber,
    Rank,
    DenseRank,
    /// The value at one end of a frame. `lag` and `lead` have a frame of one row.
    Pick {
        frame: Frame,
        is_last: bool,
        /// One value, for an empty frame.
        default: ArrayRef,
    },
    Aggregate(Aggregate),
    /// DataFusion evaluates it, one partition at a time.
    Other,
}

impl Function {
    pub fn new(expr: &Arc<dyn WindowExpr>, input: &Schema) -> Self {
        let kind = match expr.as_any().downcast_ref::<StandardWindowExpr>() {
            Some(standard) => standard_kind(standard, input),
            None => Aggregate::new(expr.as_ref(), input).map(Kind::Aggregate),
        };
        Self {
            expr: Arc::clone(expr),
            kind: kind.unwrap_or(Kind::Other),
        }
    }

    /// Whether a row's result is the same without the rows after it.
    pub fn looks_only_back(&self) -> bool {
        match &self.kind {
            Kind::RowNumber | Kind::Rank | Kind::DenseRank => true,
            Kind::Pick { frame, .. } => matches!(frame.last, Edge::Rows(..=0)),
            Kind::Aggregate(_) | Kind::Other => false,
        }
    }

    pub fn evaluate(&self, rows: &RecordBatch, layout: &Layout) -> Result<ArrayRef> {
        let numbers = |numbers: Vec<u64>| Ok(Arc::new(UInt64Array::from(numbers)) as ArrayRef);
        let number = |row: usize, place: &Place| (row - place.partition.start + 1) as u64;
        match &self.kind {
            Kind::RowNumber => numbers(layout.map(|place| number(place.row, place))),
            Kind::Rank => numbers(layout.map(|place| number(place.peers.start, place))),
            Kind::DenseRank => numbers(layout.map(|place| place.dense_rank)),
            Kind::Pick {
                frame,
                is_last,
                default,
            } => {
                let picked = layout.map(|place| match frame.rows(place) {
                    found if found.is_empty() => rows.num_rows() as u32,
                    found if *is_last => found.end as u32 - 1,
                    found => found.start as u32,
                });
                let values = concat(&[&self.expr.evaluate_args(rows)?[0], default])?;
                Ok(take(&values, &UInt32Array::from(picked), None)?)
            }
            Kind::Aggregate(aggregate) => {
                let results = aggregate.evaluate(&self.expr.evaluate_args(rows)?, layout)?;
                results.map_or_else(|| self.evaluate_each(rows, layout), Ok)
            }
            Kind::Other => self.evaluate_each(rows, layout),
        }
    }

    fn evaluate_each(&self, rows: &RecordBatch, layout: &Layout) -> Result<ArrayRef> {
        let partitions = layout.partitions();
        let results = partitions.map(|it| self.expr.evaluate(&rows.slice(it.start, it.len())));
        let results = results.collect::<Result<Vec<_>>>()?;
        Ok(concat(
            &results.iter().map(AsRef::as_ref).collect::<Vec<_>>(),
        )?)
    }
}

/// Calls with `IGNORE NULLS` are bound to other functions than these.
fn standard_kind(expr: &StandardWindowExpr, input: &Schema) -> Option<Kind> {
    let call = expr.get_standard_func_expr().as_any();
    let call = call.downcast_ref::<WindowUDFExpr>()?;
    let (function, args) = (call.fun(), call.args());
    let constant = |arg: &PhysicalExprRef| Some(arg.downcast_ref::<Literal>()?.value().clone());
    let pick = |frame: Frame, is_last: bool| {
        let returns = expr.field().ok()?.data_type().clone();
        let default = match args.get(2) {
            Some(default) => constant(default)?,
            None => ScalarValue::try_from(&returns).ok()?,
        };
        let default = default.to_array().ok()?;
        let is_uniform =
            args.first()?.data_type(input).ok()? == returns && *default.data_type() == returns;
        is_uniform.then_some(Kind::Pick {
            frame,
            is_last,
            default,
        })
    };
    let offset = || match args.get(1).map(constant) {
        None => Some(1),
        Some(Some(ScalarValue::Int64(Some(offset @ 0..)))) => isize::try_from(offset).ok(),
        Some(_) => None,
    };
    let frame = || Frame::new(expr.get_window_frame());
    match function {
        it if *it == row_number_udwf() => Some(Kind::RowNumber),
        it if *it == rank_udwf() => Some(Kind::Rank),
        it if *it == dense_rank_udwf() => Some(Kind::DenseRank),
        it if *it == lag_udwf() => pick(Frame::at(-offset()?), false),
        it if *it == lead_udwf() => pick(Frame::at(offset()?), false),
        it if *it == first_value_udwf() => pick(frame()?, false),
        it if *it == last_value_udwf() => pick(frame()?, true),
        _ => None,
    }
}
