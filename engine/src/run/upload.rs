//! Rows that a client streams into a table. The statement reads them as a table that only it has.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::TableReference;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use sandbar_catalog::delta::AsOf;
use sandbar_common::{Result, TableName, bail, error};
use sandbar_sql_ext::loading::{cast, in_own_layout};
use sandbar_sql_ext::{Load, Parsed, Statement, UPLOADED_TABLE};

use super::Request;
use crate::queries::Record;
use crate::{Outcome, Session, temporary};

impl Session {
    /// Writes rows as they arrive, as one change. Their columns go by name, and may be in any
    /// layout. An error in the stream fails it. `text` is what lists of queries show, and `options`
    /// are as for [`Self::execute_with`].
    pub async fn load(
        self: &Arc<Self>,
        text: &str,
        table: TableReference,
        mode: Load,
        options: Vec<(String, String)>,
        schema: SchemaRef,
        batches: BoxStream<'static, Result<RecordBatch>>,
    ) -> Result<Outcome> {
        let record = Arc::new(OnceLock::new());
        let upload = Arc::new(Upload::new(schema, patient(batches, Arc::clone(&record)))?);
        let schema = Arc::clone(&upload.schema);
        let columns = Vec::from_iter(schema.fields().iter().map(|it| it.name().clone()));
        let statement = Statement::Load {
            statement: Arc::new(mode.statement(&table, &columns)?),
            rows: Arc::new(StreamingTable::try_new(
                schema,
                vec![Arc::clone(&upload) as _],
            )?),
        };
        let text = text.into();
        let (handle, outcome) = self.submit_with(&Parsed { statement, text }, Vec::new(), options);
        record.get_or_init(|| handle.0);
        let outcome = outcome.await?;
        // A replay reads nothing, but clients expect their answer only once they have sent all.
        let unread = upload.batches.lock().take();
        if let Some(mut unread) = unread {
            while let Some(Ok(_)) = unread.next().await {}
        }
        Ok(outcome)
    }
}

/// Lets others have the statement's turn while its client sends nothing.
fn patient(
    batches: BoxStream<'static, Result<RecordBatch>>,
    record: Arc<OnceLock<Arc<Record>>>,
) -> BoxStream<'static, Result<RecordBatch>> {
    let batches = stream::try_unfold(batches, move |mut batches| {
        let record = record.get().cloned();
        async move {
            let batch = match record {
                Some(record) => record.wait_for_client(batches.try_next()).await??,
                None => batches.try_next().await?,
            };
            Ok(batch.map(|batch| (batch, batches)))
        }
    });
    batches.boxed()
}

impl Request {
    pub(crate) fn uploaded(&self, name: &TableName) -> Option<Arc<dyn TableProvider>> {
        let is_it = name.catalog == temporary::NAME && name.table == UPLOADED_TABLE;
        self.upload.get().filter(|_| is_it).cloned()
    }

    /// The named columns of a table that the user may add rows to, or all of them.
    pub(super) async fn columns_to_fill(
        &self,
        table: &TableReference,
        names: &[String],
    ) -> Result<SchemaRef> {
        self.authorize(&Load::Append.statement(table, names)?)
            .await?;
        let name = self.qualify(table)?;
        let schema = self.snapshot(&name, AsOf::Latest).await?.schema();
        if names.is_empty() {
            return Ok(schema);
        }
        let field = |column: &String| {
            let found = schema.fields().find(column).map(|(_, it)| Arc::clone(it));
            found.ok_or_else(|| error!(ColumnNotFound, "Table '{name}' has no column '{column}'"))
        };
        let fields = names.iter().map(field).collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(Schema::new(fields)))
    }
}

/// Rows in our own layouts, which can be read once.
pub(crate) struct Upload {
    schema: SchemaRef,
    batches: Mutex<Option<BoxStream<'static, Result<RecordBatch>>>>,
}

impl Upload {
    pub fn new(given: SchemaRef, batches: BoxStream<'static, Result<RecordBatch>>) -> Result<Self> {
        let (mut fields, mut names) = (Vec::new(), HashSet::new());
        for field in given.fields() {
            let name = field.name().to_lowercase();
            if !names.insert(name.clone()) {
                bail!(DuplicateColumnName, "Column '{name}' is named twice");
            }
            fields.push(in_own_layout(field).with_name(name).with_nullable(true));
        }
        if fields.is_empty() {
            bail!(InvalidArguments, "The rows have no columns");
        }
        let schema = Arc::new(Schema::new(fields));
        // No value changes its type, so nothing of the real session matters.
        let (own, session) = (Arc::clone(&schema), sandbar_sql_ext::Session::default());
        let batches = batches.map(move |batch| {
            let (batch, fields) = (batch?, given.fields().iter().zip(own.fields()));
            let columns = batch.columns().iter().zip(fields);
            let columns = columns.map(|(values, (from, to))| cast(values, from, to, &session));
            let columns = columns.collect::<Result<_>>()?;
            Ok(RecordBatch::try_new(Arc::clone(&own), columns)?)
        });
        Ok(Self {
            schema,
            batches: Mutex::new(Some(batches.boxed())),
        })
    }
}

impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Upload")
    }
}

impl PartitionStream for Upload {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let spent = || stream::iter([Err(error!(Internal, "An upload cannot be read twice"))]);
        let batches = self.batches.lock().take();
        let batches = batches.unwrap_or_else(|| spent().boxed());
        let schema = Arc::clone(&self.schema);
        Box::pin(RecordBatchStreamAdapter::new(schema, batches.err_into()))
    }
}
