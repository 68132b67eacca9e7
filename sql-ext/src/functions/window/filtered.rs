//! An aggregate over a window with `FILTER`. DataFusion loses a window's own filter on the way to a
//! worker, so the condition is one more argument instead.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};
use serde::{Deserialize, Serialize};

use crate::functions::ANY_ARGUMENTS;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Filtered {
    name: String,
    #[serde(with = "crate::wire::aggregate")]
    function: Arc<AggregateUDF>,
}

impl Filtered {
    pub fn new(function: Arc<AggregateUDF>) -> Self {
        Self {
            name: format!("{}[filtered]", function.name()),
            function,
        }
    }
}

fn without_condition<T>(arguments: &[T]) -> &[T] {
    &arguments[..arguments.len() - 1]
}

fn own(args: AccumulatorArgs) -> AccumulatorArgs {
    AccumulatorArgs {
        exprs: without_condition(args.exprs),
        expr_fields: without_condition(args.expr_fields),
        ..args
    }
}

impl AggregateUDFImpl for Filtered {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.function.return_type(without_condition(types))
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.function.default_value(data_type)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Kept(self.function.accumulator(own(args))?)))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let sliding = self.function.create_sliding_accumulator(own(args))?;
        Ok(Box::new(Kept(sliding)))
    }
}

/// Passes on the rows for which the condition holds.
#[derive(Debug)]
struct Kept(Box<dyn Accumulator>);

fn kept(arguments: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    let condition = arguments[arguments.len() - 1].as_boolean();
    let columns = without_condition(arguments).iter();
    columns.map(|it| Ok(filter(it, condition)?)).collect()
}

impl Accumulator for Kept {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(&kept(arguments)?)
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.0.retract_batch(&kept(arguments)?)
    }

    fn supports_retract_batch(&self) -> bool {
        self.0.supports_retract_batch()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
