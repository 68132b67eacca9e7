//! Makes rows small before the library moves them between workers, and restores them afterwards.
//!
//! Many rows become one row of a [`message`]. For a shuffle, a [`route`] first sorts them by where
//! they must go, and gives each such row a tag that the library's hash sends there.

mod message;
mod route;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::PlanProperties;
use datafusion::physical_plan::execution_plan::Boundedness;
use datafusion_distributed::DistributedTaskContext;
use futures::stream::Fuse;
use futures::{StreamExt, TryStreamExt, stream};
use sandbar_common::take_turns;

use crate::Plan;
use crate::distribute::Board;
use crate::operator::{Batches, Operator, partitions, unordered};
use crate::physical::arrays::{concat_batches, used_size};
use crate::wire::{Reader, Travels, Writer, exactly};
pub(crate) use message::tag_column;
use message::{Message, packed_schema, unpack};
use route::Router;
pub(crate) use route::{Owners, Route, Way};

/// A message is worth its fixed cost from about here.
const MESSAGE_BYTES: usize = 256 << 10;
/// The most that is held to be sorted by destination, and the most that is held once packed.
const MAX_HELD_BYTES: usize = 4 << 20;

/// Without a route, it is for a broadcast.
#[derive(Clone, Debug)]
pub(crate) struct Pack(pub Option<Route>);

impl Operator for Pack {
    const NAME: &str = "PackExec";

    fn detail(&self) -> Option<String> {
        self.0.as_ref().map(Route::to_string)
    }

    /// The shuffle would wait for a whole batch of messages, unless it takes them to have no end.
    fn properties(&self, inputs: &[Plan]) -> Arc<PlanProperties> {
        let properties = unordered(packed_schema(&inputs[0].schema()), partitions(&inputs[0]));
        let endless = Boundedness::Unbounded {
            requires_infinite_memory: false,
        };
        Arc::new(properties.as_ref().clone().with_boundedness(endless))
    }

    fn execute(
        &self,
        inputs: &[Plan],
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let packer = Packer {
            router: self.0.as_ref().map(Router::new).transpose()?,
            board: Board::of(&context)?,
            worker: DistributedTaskContext::from_ctx(&context).task_index,
            batch_rows: context.session_config().batch_size(),
            packed: packed_schema(&inputs[0].schema()),
            input: inputs[0].execute(partition, context)?.fuse(),
        };
        let messages = stream::try_unfold(packer, async |mut packer| {
            Ok(packer.next_message().await?.map(|it| (it, packer)))
        });
        Ok(messages.boxed())
    }
}

struct Packer {
    input: Fuse<SendableRecordBatchStream>,
    router: Option<Router>,
    board: Arc<Board>,
    /// The one that this runs on.
    worker: usize,
    batch_rows: usize,
    packed: SchemaRef,
}

impl Packer {
    async fn next_message(&mut self) -> Result<Option<RecordBatch>> {
        let ways = self.router.as_ref().map_or(1, Router::ways);
        let mut message = Message::new(&self.packed);
        while message.size() < MAX_HELD_BYTES.min(ways * MESSAGE_BYTES)
            && let Some(rows) = self.next_rows(ways * self.batch_rows / 4).await?
        {
            let parts = match &mut self.router {
                Some(router) => router.split(rows)?,
                None => vec![(usize::MAX, 0, rows)],
            };
            for (worker, tag, rows) in parts {
                for start in (0..rows.num_rows()).step_by(self.batch_rows) {
                    let rows = rows.slice(start, self.batch_rows.min(rows.num_rows() - start));
                    match (worker == self.worker).then(|| self.board.park(&rows)) {
                        Some(Some(ticket)) => message.push_ticket(tag, ticket),
                        _ => message.push(tag, &rows)?,
                    }
                }
            }
        }
        message.finish()
    }

    async fn next_rows(&mut self, wanted: usize) -> Result<Option<RecordBatch>> {
        let (mut batches, mut rows, mut size) = (Vec::new(), 0, 0);
        while rows < wanted.max(1)
            && size < MAX_HELD_BYTES
            && let Some(batch) = self.input.try_next().await?
        {
            (rows, size) = (rows + batch.num_rows(), size + used_size(&batch));
            batches.push(batch);
        }
        let rows = (rows > 0).then(|| concat_batches(&batches, &self.input.get_ref().schema()));
        rows.transpose()
    }
}

/// Undoes [`Pack`], and has the schema of that one's input.
#[derive(Clone, Debug)]
pub(crate) struct Unpack(pub SchemaRef);

impl Operator for Unpack {
    const NAME: &str = "UnpackExec";

    fn properties(&self, inputs: &[Plan]) -> Arc<PlanProperties> {
        unordered(Arc::clone(&self.0), partitions(&inputs[0]))
    }

    fn execute(
        &self,
        inputs: &[Plan],
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let shared = Arc::new((Arc::clone(&self.0), Board::of(&context)?));
        let messages = inputs[0].execute(partition, context)?;
        let batches = messages.map_ok(move |message| {
            let (shared, rows) = (Arc::clone(&shared), 0..message.num_rows());
            stream::iter(rows).map(move |row| unpack(&message, row, &shared.0, &shared.1))
        });
        let in_turns = batches.try_flatten().then(async |batch| {
            take_turns().await;
            batch
        });
        Ok(in_turns.boxed())
    }
}

impl Travels for Pack {
    fn write(node: &Plan, out: &mut Writer) -> Result<bool> {
        let written = Self::of(node).map(|pack| out.list(&pack.0, |out, route| route.write(out)));
        Ok(written.transpose()?.is_some())
    }

    fn read(inputs: Vec<Plan>, from: &mut Reader) -> Result<Plan> {
        let [input] = exactly(inputs)?;
        let route = from.optional(|from| Route::read(from, &input.schema()))?;
        Ok(Self(route).over([input]))
    }
}

impl Travels for Unpack {
    fn write(node: &Plan, out: &mut Writer) -> Result<bool> {
        let written = Self::of(node).map(|unpack| out.schema(&unpack.0));
        Ok(written.transpose()?.is_some())
    }

    fn read(inputs: Vec<Plan>, from: &mut Reader) -> Result<Plan> {
        Ok(Self(from.schema()?).over(exactly::<1>(inputs)?))
    }
}
