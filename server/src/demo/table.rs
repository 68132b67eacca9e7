//! Writes a Delta table that nobody else can see yet.
//!
//! Built without DataFusion, `deltalake` will not commit to a table with a change feed, because it
//! cannot write change files. Commits that only add or only remove whole files need none, and
//! there is no rival to check for, so they go straight to its log store.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use deltalake::kernel::engine::arrow_conversion::TryIntoKernel;
use deltalake::kernel::transaction::CommitData;
use deltalake::kernel::{Action, Add, Remove, StructType, Version};
use deltalake::logstore::{CommitOrBytes, LogStoreRef};
use deltalake::protocol::{DeltaOperation, SaveMode};
use deltalake::writer::{DeltaWriter, RecordBatchWriter};
use deltalake::{DeltaTableBuilder, TableProperty};
use url::Url;
use uuid::Uuid;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const FILE_SIZE: u64 = 128 << 20;

#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub partition_column: Option<&'static str>,
    pub change_feed: bool,
}

pub struct Table {
    log: LogStoreRef,
    writer: RecordBatchWriter,
    partition_by: Option<Vec<String>>,
    version: Version,
}

impl Table {
    pub async fn create(folder: &Path, schema: SchemaRef, layout: Layout) -> Result<Self> {
        fs::create_dir_all(folder)?;
        let url = Url::from_directory_path(folder.canonicalize()?)
            .map_err(|()| "the path cannot be written as a URL")?;
        let columns: StructType = schema.as_ref().try_into_kernel()?;
        let mut create = DeltaTableBuilder::from_url(url.clone())?
            .build()?
            .create()
            .with_columns(columns.fields().cloned())
            .with_partition_columns(layout.partition_column);
        if layout.change_feed {
            create = create
                .with_configuration_property(TableProperty::EnableChangeDataFeed, Some("true"));
        }
        let log = create.await?.log_store();
        let partition_by = layout.partition_column.map(|name| vec![name.to_owned()]);
        let writer = RecordBatchWriter::try_new(url, schema, partition_by.clone(), None)?
            .with_target_file_size(FILE_SIZE);
        Ok(Self {
            log,
            writer,
            partition_by,
            version: 0,
        })
    }

    /// Appends the batches as one commit, and returns its files.
    pub async fn append(
        &mut self,
        batches: impl Iterator<Item = std::result::Result<RecordBatch, ArrowError>>,
    ) -> Result<Vec<Add>> {
        for batch in batches {
            self.writer.write(batch?).await?;
            // Generating never waits, and a signal is only seen in between.
            tokio::task::yield_now().await;
        }
        let files = self.writer.flush().await?;
        let operation = DeltaOperation::Write {
            mode: SaveMode::Append,
            partition_by: self.partition_by.clone(),
            predicate: None,
        };
        self.commit(files.iter().cloned().map(Action::Add).collect(), operation)
            .await?;
        Ok(files)
    }

    /// Removes `files`, which hold exactly the rows that match `predicate`.
    pub async fn delete(&mut self, files: Vec<Add>, predicate: String) -> Result<()> {
        let now = chrono::Utc::now().timestamp_millis();
        let removes = files.into_iter().map(|file| {
            Action::Remove(Remove {
                path: file.path,
                data_change: true,
                deletion_timestamp: Some(now),
                extended_file_metadata: Some(true),
                partition_values: Some(file.partition_values),
                size: Some(file.size),
                ..Remove::default()
            })
        });
        let predicate = Some(predicate);
        self.commit(removes.collect(), DeltaOperation::Delete { predicate })
            .await
    }

    async fn commit(&mut self, actions: Vec<Action>, operation: DeltaOperation) -> Result<()> {
        let entry = CommitData::new(actions, operation, HashMap::new(), Vec::new()).get_bytes()?;
        self.version += 1;
        let entry = CommitOrBytes::LogBytes(entry);
        Ok(self
            .log
            .write_commit_entry(self.version, entry, Uuid::new_v4())
            .await?)
    }
}
