//! Rows that one stage leaves on each worker, for other stages to read there.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::PlanProperties;
use futures::{StreamExt, TryStreamExt, stream};

use crate::Plan;
use crate::distribute::Board;
use crate::operator::{Batches, Operator, unordered};
use crate::shared::Keeper;
use crate::wire::{Reader, Travels, Writer, exactly};

/// Puts some columns of each partition on the worker's [`Board`], before that partition ends.
#[derive(Clone, Debug)]
pub(crate) struct Keep {
    pub id: usize,
    pub columns: Vec<usize>,
    /// Whether it also returns its input's rows.
    pub passes: bool,
}

impl Operator for Keep {
    const NAME: &str = "KeepExec";

    fn detail(&self) -> Option<String> {
        Some(format!("id={}", self.id))
    }

    fn execute(
        &self,
        inputs: &[Plan],
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let schema = Arc::new(inputs[0].schema().project(&self.columns)?);
        let (board, keeper) = (Board::of(&context)?, Keeper::new(schema, &context));
        let state = (inputs[0].execute(partition, context)?, keeper);
        let shared = Arc::new((self.clone(), board));
        let batches = stream::try_unfold(state, move |(mut input, mut keeper)| {
            let shared = Arc::clone(&shared);
            async move {
                let (keep, board) = &*shared;
                while let Some(batch) = input.try_next().await? {
                    keeper.push(batch.project(&keep.columns)?)?;
                    if keep.passes {
                        return Ok(Some((batch, (input, keeper))));
                    }
                }
                board.keep(keep.id, partition, keeper.finish()?);
                Ok(None)
            }
        });
        Ok(batches.boxed())
    }
}

impl Travels for Keep {
    fn write(node: &Plan, out: &mut Writer) -> Result<bool> {
        let Some(keep) = Self::of(node) else {
            return Ok(false);
        };
        out.number(keep.id);
        out.numbers(&keep.columns);
        out.flag(keep.passes);
        Ok(true)
    }

    fn read(inputs: Vec<Plan>, from: &mut Reader) -> Result<Plan> {
        let keep = Self {
            id: from.number()?,
            columns: from.list(Reader::number)?,
            passes: from.flag()?,
        };
        Ok(keep.over(exactly::<1>(inputs)?))
    }
}

/// Reads what a [`Keep`] has left. The plan must not start it until that has ended on all workers.
#[derive(Clone, Debug)]
pub(crate) struct Kept {
    pub id: usize,
    pub schema: SchemaRef,
    pub partitions: usize,
}

impl Operator for Kept {
    const NAME: &str = "KeptExec";

    fn detail(&self) -> Option<String> {
        Some(format!("id={}", self.id))
    }

    fn properties(&self, _: &[Plan]) -> Arc<PlanProperties> {
        unordered(Arc::clone(&self.schema), self.partitions)
    }

    fn execute(&self, _: &[Plan], partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
        Board::of(&context)?.kept(self.id, partition)?.read()
    }
}

impl Travels for Kept {
    fn write(node: &Plan, out: &mut Writer) -> Result<bool> {
        let Some(kept) = Self::of(node) else {
            return Ok(false);
        };
        out.number(kept.id);
        out.schema(&kept.schema)?;
        out.number(kept.partitions);
        Ok(true)
    }

    fn read(inputs: Vec<Plan>, from: &mut Reader) -> Result<Plan> {
        let kept = Self {
            id: from.number()?,
            schema: from.schema()?,
            partitions: from.number()?,
        };
        Ok(kept.over(inputs))
    }
}
