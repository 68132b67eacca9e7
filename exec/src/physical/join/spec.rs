//! What a join computes, apart from its inputs.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{JoinSide, JoinType, NullEquality, Result};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};

use crate::physical::keys::{can_be_comparable, comparable};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NullKeys {
    Unequal,
    Equal,
    /// `NOT IN`: a NULL on either side might be a match, so the anti join drops the row.
    Unknown,
}

/// Where the values of a column come from.
#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    /// A position in [`JoinSpec::stored`].
    Build(usize),
    Probe(usize),
    Mark,
}

/// Columns that are put together from pairs of rows.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub(super) schema: SchemaRef,
    pub(super) sources: Vec<Source>,
}

#[derive(Clone, Debug)]
pub(crate) struct JoinSpec {
    pub(crate) join_type: JoinType,
    pub(crate) on: Vec<(PhysicalExprRef, PhysicalExprRef)>,
    pub(crate) null_keys: NullKeys,
    /// The input column of each output column.
    pub(crate) origins: Vec<ColumnIndex>,
    /// What a pair must pass besides having equal keys.
    pub(super) filter: Option<JoinFilter>,
    pub(super) output: Layout,
    /// That filter, and where its columns come from.
    pub(super) residual: Option<(PhysicalExprRef, Layout)>,
    /// What is kept of each build row.
    pub(super) stored: Vec<(PhysicalExprRef, DataType)>,
    /// Positions in `stored`.
    pub(super) build_keys: Vec<usize>,
    /// The workers that the build rows are divided among. Each has keys from all over their range.
    pub(super) shares: usize,
}

impl JoinSpec {
    pub(super) fn supports(stock: &HashJoinExec) -> bool {
        let [left, right] = [stock.left(), stock.right()].map(|side| side.schema());
        let is_supported = |(a, b): &(PhysicalExprRef, PhysicalExprRef)| match (
            a.data_type(&left),
            b.data_type(&right),
        ) {
            (Ok(a), Ok(b)) => a == b && can_be_comparable(&a),
            _ => false,
        };
        let is_plain_not_in = stock.on().len() == 1
            && stock.filter().is_none()
            && stock.join_type == JoinType::LeftAnti;
        stock.on().iter().all(is_supported) && (!stock.null_aware || is_plain_not_in)
    }

    /// For `NOT IN` the sides change places, as only the keys of the subquery need be kept.
    pub(super) fn of(stock: &HashJoinExec) -> Result<Self> {
        let (mut left, mut right) = (stock.left().schema(), stock.right().schema());
        let (mut join_type, mut on) = (stock.join_type, Vec::new());
        for (a, b) in stock.on() {
            on.push((comparable(a, &left)?, comparable(b, &right)?));
        }
        let null_keys = match stock.null_equality() {
            _ if stock.null_aware => NullKeys::Unknown,
            NullEquality::NullEqualsNothing => NullKeys::Unequal,
            NullEquality::NullEqualsNull => NullKeys::Equal,
        };
        if null_keys == NullKeys::Unknown {
            (left, right, join_type) = (right, left, JoinType::RightAnti);
            on.iter_mut().for_each(|(a, b)| std::mem::swap(a, b));
        }
        let (_, mut origins) = build_join_schema(&left, &right, &join_type);
        if let Some(projection) = &stock.projection {
            origins = projection.iter().map(|at| origins[*at].clone()).collect();
        }
        let (schema, filter) = (stock.schema(), stock.filter().cloned());
        Self::new(join_type, on, null_keys, (schema, origins), filter, &left)
    }

    /// `origins` has the input column of each of `schema`'s, and `left` is the build side's schema.
    pub(super) fn new(
        join_type: JoinType,
        on: Vec<(PhysicalExprRef, PhysicalExprRef)>,
        null_keys: NullKeys,
        (schema, origins): (SchemaRef, Vec<ColumnIndex>),
        filter: Option<JoinFilter>,
        left: &SchemaRef,
    ) -> Result<Self> {
        let mut spec = Self {
            join_type,
            on: on.clone(),
            null_keys,
            origins: origins.clone(),
            filter: filter.clone(),
            output: Layout {
                schema,
                sources: Vec::new(),
            },
            residual: None,
            stored: Vec::new(),
            build_keys: Vec::new(),
            shares: 1,
        };
        for (key, _) in &on {
            let at = spec.store(key, left)?;
            spec.build_keys.push(at);
        }
        spec.output.sources = spec.sources(&origins, left, join_type == JoinType::Inner)?;
        if let Some(filter) = filter {
            let sources = spec.sources(filter.column_indices(), left, true)?;
            let schema = Arc::clone(filter.schema());
            spec.residual = Some((Arc::clone(filter.expression()), Layout { schema, sources }));
        }
        Ok(spec)
    }

    /// The same join, of probe rows that have their keys in these columns. The result ends with the
    /// column that has their `number`, if any.
    pub(super) fn with_probe_columns(&self, keys: &[usize], number: Option<usize>) -> Self {
        let mut spec = self.clone();
        for ((_, key), at) in spec.on.iter_mut().zip(keys) {
            *key = Arc::new(Column::new("", *at));
        }
        if let Some(number) = number {
            let mut fields = spec.output.schema.fields().to_vec();
            fields.push(Arc::new(Field::new("", DataType::UInt64, true)));
            spec.output.schema = Arc::new(Schema::new(fields));
            spec.output.sources.push(Source::Probe(number));
        }
        spec
    }

    /// Where every row is a match, a build key is read from the probe side, which is at hand.
    fn sources(
        &mut self,
        origins: &[ColumnIndex],
        left: &SchemaRef,
        all_match: bool,
    ) -> Result<Vec<Source>> {
        let source = |origin: &ColumnIndex| match origin.side {
            JoinSide::None => Ok(Source::Mark),
            JoinSide::Right => Ok(Source::Probe(origin.index)),
            JoinSide::Left => match self.equal_columns(origin).next().filter(|_| all_match) {
                Some(equal) => Ok(Source::Probe(equal)),
                None => {
                    let column = Column::new(left.field(origin.index).name(), origin.index);
                    self.store(&(Arc::new(column) as _), left)
                        .map(Source::Build)
                }
            },
        };
        origins.iter().map(source).collect()
    }

    fn store(&mut self, expr: &PhysicalExprRef, left: &SchemaRef) -> Result<usize> {
        if let Some(at) = self.stored.iter().position(|(known, _)| known.eq(expr)) {
            return Ok(at);
        }
        self.stored.push((Arc::clone(expr), expr.data_type(left)?));
        Ok(self.stored.len() - 1)
    }

    /// The columns of the other input that equal this one in every match.
    pub(crate) fn equal_columns(&self, column: &ColumnIndex) -> std::vec::IntoIter<usize> {
        let position = |key: &PhysicalExprRef| key.downcast_ref::<Column>().map(Column::index);
        let equal = self.on.iter().filter_map(|(left, right)| {
            let (ours, theirs) = match column.side {
                JoinSide::Left => (left, right),
                _ => (right, left),
            };
            position(theirs).filter(|_| position(ours) == Some(column.index))
        });
        equal.collect::<Vec<_>>().into_iter()
    }

    /// `columns` has one for each of [`Self::stored`].
    pub(super) fn keys_among(&self, columns: &[ArrayRef]) -> Vec<ArrayRef> {
        let keys = self.build_keys.iter();
        keys.map(|at| Arc::clone(&columns[*at])).collect()
    }

    /// Whether some of the result comes from the build rows, once all probing is over.
    pub(crate) fn emits_leftovers(&self) -> bool {
        use JoinType::{Full, Left, LeftAnti, LeftMark, LeftSemi};
        matches!(self.join_type, Left | Full | LeftSemi | LeftAnti | LeftMark)
    }

    /// Whether the result has rows for probe rows that match nothing.
    pub(crate) fn keeps_unmatched_probe_rows(&self) -> bool {
        use JoinType::{Full, Right, RightAnti, RightMark};
        matches!(self.join_type, Right | Full | RightAnti | RightMark)
    }

    /// Whether all that matters of the probe side is which keys it has.
    pub(crate) fn only_marks_build_rows(&self) -> bool {
        use JoinType::{LeftAnti, LeftMark, LeftSemi};
        self.filter.is_none() && matches!(self.join_type, LeftSemi | LeftAnti | LeftMark)
    }

    pub(super) fn needs_build_rows(&self) -> bool {
        use JoinType::{RightAnti, RightMark, RightSemi};
        self.residual.is_some() || !matches!(self.join_type, RightSemi | RightAnti | RightMark)
    }
}
