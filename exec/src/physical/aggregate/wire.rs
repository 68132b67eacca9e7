//! The aggregation's wire form.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::Result;

use super::HashAggregateExec;
use super::spec::{Aggregate, AggregateSpec, Grouping};
use crate::Plan;
use crate::wire::{Reader, Travels, Writer, exactly};

impl Travels for HashAggregateExec {
    fn write(node: &Plan, out: &mut Writer) -> Result<bool> {
        let Some(Self { spec, .. }) = node.downcast_ref() else {
            return Ok(false);
        };
        out.schema(&spec.state_schema)?;
        out.list(&spec.key_sets, |out, keys| out.exprs(keys))?;
        write_grouping(&spec.grouping, out)?;
        out.list(&spec.aggregates, |out, aggregate| {
            out.aggregate(&aggregate.function, &aggregate.source)?;
            out.exprs(&aggregate.inputs)?;
            out.list(&aggregate.filter, Writer::expr)?;
            out.flag(aggregate.merges);
            out.number(aggregate.state_columns);
            Ok(())
        })?;
        out.list(&spec.result_schema, Writer::schema)?;
        out.list(&spec.without_input, Writer::plan)?;
        out.flag(spec.may_repeat);
        Ok(true)
    }

    fn read(inputs: Vec<Plan>, from: &mut Reader) -> Result<Plan> {
        let [input] = exactly(inputs)?;
        let (columns, state_schema) = (input.schema(), from.schema()?);
        let spec = AggregateSpec {
            key_sets: from.list(|from| from.exprs(&columns))?,
            grouping: read_grouping(from, &state_schema)?,
            aggregates: from.list(|from| {
                let (function, source) = from.aggregate()?;
                Ok(Aggregate {
                    function,
                    source,
                    inputs: from.exprs(&columns)?,
                    filter: from.optional(|from| from.expr(&columns))?,
                    merges: from.flag()?,
                    state_columns: from.number()?,
                })
            })?,
            result_schema: from.optional(Reader::schema)?,
            without_input: from.optional(Reader::plan)?,
            may_repeat: from.flag()?,
            state_schema,
        };
        Ok(Self::over(input, Arc::new(spec)))
    }
}

fn write_grouping(grouping: &Grouping, out: &mut Writer) -> Result<()> {
    out.flag(grouping.is_result);
    out.list(&grouping.coarser, |out, (keys, set)| {
        out.exprs(keys)?;
        write_grouping(set, out)
    })
}

fn read_grouping(from: &mut Reader, states: &Schema) -> Result<Grouping> {
    Ok(Grouping {
        is_result: from.flag()?,
        coarser: from.list(|from| Ok((from.exprs(states)?, read_grouping(from, states)?)))?,
    })
}
