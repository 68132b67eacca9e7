//! Frames that DataFusion cannot run: those whose offsets differ by row, and ranges of times or
//! intervals. One window function sees the whole partition, finds each row's frame, and runs the
//! function that was called on it.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, make_comparator};
use datafusion::arrow::compute::{SortOptions, partition};
use datafusion::arrow::datatypes::{Field, FieldRef, Int64Type, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    Expr, PartitionEvaluator, Signature, SortExpr, WindowFrameUnits, WindowFunctionDefinition,
    WindowUDF, WindowUDFImpl,
};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::Column;
use serde::{Deserialize, Serialize};

use crate::functions::ANY_ARGUMENTS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Edge {
    Unbounded,
    Preceding,
    CurrentRow,
    Following,
}

pub struct VaryingFrame {
    pub units: WindowFrameUnits,
    /// The start and the end.
    pub edges: [Edge; 2],
    /// For each edge that has an offset: its count, or in a `RANGE` the key and then its value there.
    pub operands: Vec<Expr>,
}

impl VaryingFrame {
    /// After the function's own arguments come the operands and the keys.
    pub fn call(
        &self,
        function: WindowFunctionDefinition,
        mut arguments: Vec<Expr>,
        order_by: &[SortExpr],
    ) -> WindowFunction {
        let order = order_by
            .first()
            .map(|key| SortOptions::new(!key.asc, key.nulls_first));
        let framed = Framed {
            name: format!("{}[{} {:?}]", function.name(), self.units, self.edges),
            function,
            shape: Shape {
                arity: arguments.len(),
                key_count: order_by.len(),
                order: order.unwrap_or_default(),
                units: self.units,
                edges: self.edges,
            },
        };
        arguments.extend_from_slice(&self.operands);
        arguments.extend(order_by.iter().map(|key| key.expr.clone()));
        WindowFunction::new(Arc::new(WindowUDF::from(framed)), arguments)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Shape {
    arity: usize,
    key_count: usize,
    /// Of the first key.
    #[serde(with = "crate::wire::Order")]
    order: SortOptions,
    #[serde(with = "crate::wire::Units")]
    units: WindowFrameUnits,
    edges: [Edge; 2],
}

impl Shape {
    fn frames(&self, arguments: &[ArrayRef], rows: usize) -> Result<Vec<Range<usize>>> {
        let (mut operands, keys) = arguments.split_at(arguments.len() - self.key_count);
        operands = &operands[self.arity..];
        let groups: Vec<Range<usize>> = match self.units {
            WindowFrameUnits::Rows => (0..rows).map(|row| row..row + 1).collect(),
            _ => partition(keys)?.ranges(),
        };
        let mut positions = Vec::new();
        for (edge, is_end) in self.edges.into_iter().zip([false, true]) {
            // An end is the start of the next group.
            let shifted = |offset: &dyn Fn(usize) -> i64| {
                by_groups(&groups, |row| offset(row).saturating_add(is_end.into()))
            };
            positions.push(match edge {
                Edge::Unbounded => vec![if is_end { rows } else { 0 }; rows],
                Edge::CurrentRow => shifted(&|_| 0),
                _ if self.units == WindowFrameUnits::Range => {
                    let compare = make_comparator(&operands[0], &operands[1], self.order)?;
                    operands = &operands[2..];
                    let all: Vec<usize> = (0..rows).collect();
                    let search = |row: usize| {
                        all.partition_point(|other| {
                            let order = compare(*other, row);
                            order.is_lt() || (is_end && order.is_eq())
                        })
                    };
                    (0..rows).map(search).collect()
                }
                _ => {
                    let counts = operands[0].as_primitive::<Int64Type>();
                    operands = &operands[1..];
                    let sign = if edge == Edge::Preceding { -1 } else { 1 };
                    shifted(&|row| sign * counts.value(row))
                }
            });
        }
        let edges = positions[0].iter().zip(&positions[1]);
        Ok(edges.map(|(start, end)| *start..*end.max(start)).collect())
    }
}

/// For each row, where the group starts that is so many after the row's own.
fn by_groups(groups: &[Range<usize>], offset: impl Fn(usize) -> i64) -> Vec<usize> {
    let end = groups.last().map_or(0, |last| last.end);
    let mut positions = Vec::with_capacity(end);
    for (number, group) in groups.iter().enumerate() {
        positions.extend(group.clone().map(|row| {
            let wanted = (number as i64).saturating_add(offset(row)).max(0);
            groups.get(wanted as usize).map_or(end, |group| group.start)
        }));
    }
    positions
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Framed {
    name: String,
    #[serde(with = "crate::wire::Definition")]
    function: WindowFunctionDefinition,
    shape: Shape,
}

impl WindowUDFImpl for Framed {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        let own = &args.input_fields()[..self.shape.arity];
        let result = self.function.return_field(own, args.name())?;
        Ok(Arc::new(Field::new(
            args.name(),
            result.data_type().clone(),
            true,
        )))
    }

    fn partition_evaluator(
        &self,
        args: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        let shape = self.shape;
        let fields = &args.input_fields()[..shape.arity];
        let function = match &self.function {
            WindowFunctionDefinition::WindowUDF(function) => {
                let exprs = &args.input_exprs()[..shape.arity];
                let args = PartitionEvaluatorArgs::new(exprs, fields, false, false);
                Function::Value(function.partition_evaluator_factory(args)?)
            }
            WindowFunctionDefinition::AggregateUDF(function) => {
                let columns = fields.iter().enumerate().map(|(position, field)| {
                    Arc::new(Column::new(field.name(), position)) as PhysicalExprRef
                });
                let built = AggregateExprBuilder::new(Arc::clone(function), columns.collect())
                    .schema(Arc::new(Schema::new(fields.to_vec())))
                    .alias(&self.name)
                    .build()?;
                Function::Aggregate(Box::new(built))
            }
        };
        Ok(Box::new(Evaluator { function, shape }))
    }
}

#[derive(Debug)]
enum Function {
    Aggregate(Box<AggregateFunctionExpr>),
    Value(Box<dyn PartitionEvaluator>),
}

#[derive(Debug)]
struct Evaluator {
    function: Function,
    shape: Shape,
}

impl PartitionEvaluator for Evaluator {
    fn evaluate_all(&mut self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let frames = self.shape.frames(arguments, rows)?;
        let own = &arguments[..self.shape.arity];
        let results: Vec<ScalarValue> = match &mut self.function {
            Function::Value(function) => {
                let values = frames.iter().map(|frame| function.evaluate(own, frame));
                values.collect::<Result<_>>()?
            }
            Function::Aggregate(function) => aggregate(function, own, frames)?,
        };
        ScalarValue::iter_to_array(results)
    }
}

/// A frame that only adds rows to the one before it costs just those.
fn aggregate(
    function: &AggregateFunctionExpr,
    arguments: &[ArrayRef],
    frames: Vec<Range<usize>>,
) -> Result<Vec<ScalarValue>> {
    let (mut accumulator, mut held) = (function.create_accumulator()?, 0..0);
    let mut results = Vec::with_capacity(frames.len());
    for frame in frames {
        if frame.start != held.start || frame.end < held.end {
            (accumulator, held) = (function.create_accumulator()?, frame.start..frame.start);
        }
        if frame.end > held.end {
            let added = |values: &ArrayRef| values.slice(held.end, frame.end - held.end);
            accumulator.update_batch(&arguments.iter().map(added).collect::<Vec<_>>())?;
        }
        held = frame;
        results.push(accumulator.evaluate()?);
    }
    Ok(results)
}
