//! Presents an [`Algorithm`] to DataFusion.
//!
//! DataFusion takes two calls with the same name and arguments for one, so a name must include
//! whatever else decides the result. It also assumes that `sum`, `min` and `max` can be applied to
//! their own results, and skips rows for the last two.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, Expr, GroupsAccumulator, ReversedUDAF, Signature, lit,
};
use sandbar_common::Result;
use serde::{Deserialize, Serialize};

use super::algorithm::{Accumulators, Algorithm};
use super::collect::{Buffer, Collection};
use crate::functions::{ANY_ARGUMENTS, Site};
use crate::types::Type;

/// The call of a fold or a collector that gives `returns`.
pub fn call_of(
    site: &Site,
    name: &str,
    algorithm: impl Into<Algorithm>,
    arguments: Vec<Expr>,
    returns: &Type,
) -> Result<Expr> {
    let aggregate = Aggregate {
        name: name.to_owned(),
        returns: returns.clone(),
        algorithm: algorithm.into(),
    };
    let mut call = site.aggregate(Arc::new(aggregate.into()), arguments)?;
    // DataFusion's rewrite of DISTINCT fails on `f(DISTINCT x, x)`, and a filter keeps it away.
    if let Expr::AggregateFunction(AggregateFunction { params, .. }) = &mut call
        && params.distinct
        && params.args.len() > 1
    {
        params.filter.get_or_insert_with(|| Box::new(lit(true)));
    }
    Ok(call)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Aggregate {
    name: String,
    returns: Type,
    algorithm: Algorithm,
}

impl Aggregate {
    fn folded(&self, is_distinct: bool) -> Option<&dyn Accumulators> {
        self.algorithm.folded().filter(|_| !is_distinct)
    }

    fn buffer(&self, args: &AccumulatorArgs, is_sliding: bool) -> common::Result<Box<Buffer>> {
        let keys = match self.algorithm.folded() {
            Some(_) => &[],
            None => args.order_bys,
        };
        let arguments = args.expr_fields.iter().map(|it| Ok(it.data_type().clone()));
        let key_types = keys.iter().map(|key| key.expr.data_type(args.schema));
        let collection = Collection {
            collector: self.algorithm.collector(),
            returns: self.returns.clone(),
            is_distinct: args.is_distinct,
            columns: arguments.chain(key_types).collect::<common::Result<_>>()?,
            order: keys.iter().map(|key| key.options).collect(),
        };
        Ok(Box::new(Buffer::new(collection, is_sliding)))
    }
}

impl PartialEq for Aggregate {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.returns == other.returns
    }
}

impl Eq for Aggregate {}

impl Hash for Aggregate {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl AggregateUDFImpl for Aggregate {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> common::Result<DataType> {
        Ok(self.returns.arrow())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> common::Result<Vec<FieldRef>> {
        let field = |(index, data_type): (usize, DataType)| {
            let name = format_state_name(args.name, &index.to_string());
            Arc::new(Field::new(name, data_type, true))
        };
        if let Some(folded) = self.folded(args.is_distinct) {
            return Ok(vec![field((0, folded.state_type()))]);
        }
        let keys = args
            .ordering_fields
            .iter()
            .filter(|_| self.algorithm.folded().is_none());
        let columns = args.input_fields.iter().chain(keys);
        let lists = columns.map(|column| DataType::new_list(column.data_type().clone(), true));
        Ok(lists.enumerate().map(field).collect())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> common::Result<Box<dyn Accumulator>> {
        match self.folded(args.is_distinct) {
            Some(folded) => Ok(folded.single()),
            None => Ok(self.buffer(&args, false)?),
        }
    }

    fn create_sliding_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> common::Result<Box<dyn Accumulator>> {
        match self.folded(args.is_distinct) {
            Some(folded) => Ok(folded.sliding()),
            None => Ok(self.buffer(&args, true)?),
        }
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> common::Result<Box<dyn GroupsAccumulator>> {
        match self.folded(args.is_distinct) {
            Some(folded) => Ok(folded.groups()),
            None => Ok(self.buffer(&args, false)?),
        }
    }

    /// `Beneficial` has the keys of `ORDER BY` passed in, without sorting the input by them.
    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        match self.algorithm.folded() {
            Some(_) => AggregateOrderSensitivity::Insensitive,
            None => AggregateOrderSensitivity::Beneficial,
        }
    }

    fn with_beneficial_ordering(
        self: Arc<Self>,
        _: bool,
    ) -> common::Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        match self.algorithm.folded() {
            Some(_) => ReversedUDAF::Identical,
            None => ReversedUDAF::NotSupported,
        }
    }
}
