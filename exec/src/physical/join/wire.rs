//! The join's wire form.

use std::sync::Arc;

use datafusion::common::{JoinSide, JoinType, Result, internal_datafusion_err};
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion_proto::protobuf;

use super::{JoinSpec, NullKeys, SharedHashJoinExec};
use crate::Plan;
use crate::physical::subscriber::Subscriber;
use crate::wire::{Reader, Travels, Writer, exactly};

impl Travels for SharedHashJoinExec {
    fn write(node: &Plan, out: &mut Writer) -> Result<bool> {
        let Some(join @ Self { spec, .. }) = node.downcast_ref() else {
            return Ok(false);
        };
        out.number(protobuf::JoinType::from(spec.join_type) as usize);
        out.list(&spec.on, |out, (build, probe)| {
            out.expr(build)?;
            out.expr(probe)
        })?;
        out.number(spec.null_keys as usize);
        out.schema(&spec.output.schema)?;
        out.list(&spec.origins, write_origin)?;
        out.list(&spec.filter, |out, filter| {
            out.schema(filter.schema())?;
            out.expr(filter.expression())?;
            out.list(filter.column_indices(), write_origin)
        })?;
        out.number(spec.shares);
        out.optional_number(join.fetch);
        out.list(join.filters.iter(), |out, scans| {
            out.list(scans, |out, scan| scan.write(out))
        })?;
        Ok(true)
    }

    fn read(inputs: Vec<Plan>, from: &mut Reader) -> Result<Plan> {
        let inputs: [Plan; 2] = exactly(inputs)?;
        let [left, right] = inputs.each_ref().map(|side| side.schema());
        let join_type = protobuf::JoinType::try_from(from.number()? as i32)
            .map_err(|error| internal_datafusion_err!("A join cannot be decoded: {error}"))?;
        let mut spec = JoinSpec::new(
            JoinType::from(join_type),
            from.list(|from| Ok((from.expr(&left)?, from.expr(&right)?)))?,
            from.one_of(&[NullKeys::Unequal, NullKeys::Equal, NullKeys::Unknown])?,
            (from.schema()?, from.list(read_origin)?),
            from.optional(|from| {
                let schema = from.schema()?;
                let condition = from.expr(&schema)?;
                Ok(JoinFilter::new(condition, from.list(read_origin)?, schema))
            })?,
            &left,
        )?;
        spec.shares = from.number()?;
        let join = Self::unordered(inputs, Arc::new(spec), from.optional_number()?);
        let filters = from.list(|from| from.list(Subscriber::read))?.into();
        Ok(Arc::new(Self { filters, ..join }))
    }
}

fn write_origin(out: &mut Writer, origin: &ColumnIndex) -> Result<()> {
    out.number(origin.index);
    out.number(match origin.side {
        JoinSide::Left => 0,
        JoinSide::Right => 1,
        JoinSide::None => 2,
    });
    Ok(())
}

fn read_origin(from: &mut Reader) -> Result<ColumnIndex> {
    Ok(ColumnIndex {
        index: from.number()?,
        side: from.one_of(&[JoinSide::Left, JoinSide::Right, JoinSide::None])?,
    })
}
