//! One commit in the making. Its rows go to files as they come, so few are held in memory.

use std::sync::Arc;

use chrono::Utc;
use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use sandbar_catalog::delta::{Operation, Transaction};
use sandbar_common::{Result, bail};
use sandbar_sql_ext::Session;
use sandbar_sql_ext::time::UTC;
use tokio::sync::mpsc;

use super::rules::Rules;
use super::{Decoder, Rows, Table, Version};
use crate::pipeline::Pipeline;
use crate::run::Upload;
use crate::write::target;

const BATCHES_AHEAD: usize = 16;

/// An application's new version, for a commit that fails unless its last one is still `seen`.
pub struct Advance {
    pub app_id: String,
    pub seen: Option<i64>,
    pub version: i64,
}

type RowCheck = Box<dyn Fn(&[ArrayRef]) -> Result<()> + Send + Sync>;

/// Dropping it is the rollback.
pub struct Append {
    table: Arc<Table>,
    transaction: Transaction,
    rules: Rules,
    row_check: RowCheck,
    batches: mpsc::Sender<RecordBatch>,
    written: BoxFuture<'static, Result<u64>>,
}

impl Version {
    /// `decoder` fits this version. The table's history will show the `parameters`.
    pub async fn append(
        &self,
        decoder: &Decoder,
        parameters: &[(String, String)],
    ) -> Result<Append> {
        let (table, transaction) = (&self.table, self.begin()?);
        let pipeline = table.pipeline();
        let context = Arc::clone(&pipeline.task_context);
        let session = Arc::new(Session {
            start_micros: Utc::now().timestamp_micros(),
            user: table.author.user.clone(),
            ..Session::default()
        });
        let target = target(table.shown.clone(), &*transaction.snapshot().await?);
        let rules = Rules::new(&target, &decoder.columns, &pipeline, &session)?;
        let row_check = Box::new(transaction.row_check(&context).await?);

        let (batches, mut received) = mpsc::channel(BATCHES_AHEAD);
        let received = stream::poll_fn(move |waker| received.poll_recv(waker));
        let upload = Upload::new(rules.schema(), received.map(Ok).boxed())?;
        let schema = Arc::clone(upload.schema());
        let rows =
            StreamingTableExec::try_new(schema, vec![Arc::new(upload)], None, [], false, None)?;
        let rows: Arc<dyn ExecutionPlan> = Arc::new(rows);
        let mut operation = Operation::new("STREAMING UPDATE").with("outputMode", "Append");
        for (name, value) in parameters {
            operation = operation.with(name, value);
        }
        let writer = transaction.clone();
        let insert = async move { writer.insert(operation, rows, context).await };
        Ok(Append {
            table: Arc::clone(table),
            transaction,
            rules,
            row_check,
            batches,
            written: Box::pin(table.engine.runtime.spawn(insert)),
        })
    }
}

impl Append {
    /// Completes the decoder's rows, and sets those aside that the table does not take.
    pub fn check(&self, rows: Rows) -> Result<Rows> {
        let Some(batch) = &rows.batch else {
            return Ok(rows);
        };
        Rows::sift(&rows.messages, rows.bad, |range| {
            let complete = if range.len() == batch.num_rows() {
                self.rules.apply(batch)?
            } else {
                // Unlike a slice, this leaves out the elements of the other rows.
                let positions = UInt64Array::from_iter_values(range.map(|row| row as u64));
                self.rules.apply(&take_record_batch(batch, &positions)?)?
            };
            (self.row_check)(complete.columns())?;
            Ok(complete)
        })
    }

    /// Takes rows that were [checked](Self::check).
    pub async fn write(&mut self, rows: &Rows) -> Result<()> {
        if let Some(batch) = &rows.batch
            && self.batches.send(batch.clone()).await.is_err()
        {
            self.written.as_mut().await?;
            bail!(Internal, "The writer has ended before its rows");
        }
        Ok(())
    }

    /// Gives the table's new version.
    pub async fn commit(self, advances: &[Advance]) -> Result<i64> {
        drop(self.batches);
        self.written.await?;
        for it in advances {
            let transaction = &self.transaction;
            (transaction.set_app_version(&it.app_id, it.seen, it.version)).await?;
        }
        self.table.commit(self.transaction).await
    }
}

impl Table {
    fn pipeline(&self) -> Arc<Pipeline> {
        self.engine.pipeline(UTC, self.engine.rules)
    }

    pub(super) async fn commit(&self, transaction: Transaction) -> Result<i64> {
        let context = Arc::clone(&self.pipeline().task_context);
        self.engine.runtime.spawn(transaction.commit(context)).await
    }
}
