//! One Parquet file, on its way to the store.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use chrono::Utc;
use datafusion::common::DataFusionError;
use object_store::buffered::BufWriter;
use object_store::path::Path;
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::ArrowRowGroupWriterFactory;
use parquet::errors::ParquetError;
use parquet::file::writer::SerializedFileWriter;
use sandbar_common::{Error, Result, error};
use tokio::io::AsyncWriteExt;

use super::destination::{Content, Destination};
use super::encode::ColumnEncoder;
use super::partition::{self, Partition};
use super::statistics::chunks_of;
use super::tasks::Tasks;
use crate::delta::files::{DataFile, FileStatistics};
use crate::storage::storage_error;

/// Less than this is encoded sooner than it is handed to other threads.
const PARALLEL_BYTES: usize = 128 << 10;
const PARTS_AT_ONCE: usize = 4;

pub(super) struct ParquetFile {
    destination: Arc<Destination>,
    partition: Partition,
    key: Path,
    /// Collects the bytes that have not yet gone to `upload`.
    parquet: SerializedFileWriter<Vec<u8>>,
    factory: ArrowRowGroupWriterFactory,
    /// The open row group's encoders. Empty between row groups.
    columns: Vec<ColumnEncoder>,
    with_nans: Vec<usize>,
    upload: BufWriter,
}

impl ParquetFile {
    pub(super) fn new(destination: &Arc<Destination>, partition: &Partition) -> Result<Self> {
        let folder = partition::folder(partition, &destination.schema);
        let key = destination
            .staging
            .new_parquet_file(&match destination.content {
                Content::Rows => format!("{folder}part"),
                Content::Changes => format!("_change_data/{folder}cdc"),
            })?;
        let schema = &destination.file_schema;
        let stored = ArrowSchemaConverter::new()
            .convert(schema)
            .map_err(failed)?;
        let properties = Arc::clone(&destination.properties);
        let parquet = SerializedFileWriter::new(Vec::new(), stored.root_schema_ptr(), properties);
        let parquet = parquet.map_err(failed)?;
        let store = Arc::clone(&destination.staging.store);
        let upload = BufWriter::with_capacity(store, key.clone(), destination.part_size);
        Ok(Self {
            destination: Arc::clone(destination),
            partition: Arc::clone(partition),
            key,
            factory: ArrowRowGroupWriterFactory::new(&parquet, Arc::clone(schema)),
            parquet,
            columns: Vec::new(),
            with_nans: Vec::new(),
            upload: upload.with_max_concurrency(PARTS_AT_ONCE),
        })
    }

    /// The bytes of the row groups that have ended.
    pub(super) fn written(&self) -> usize {
        self.parquet.bytes_written()
    }

    /// What the open row group will take in the file.
    pub(super) fn row_group_size(&self) -> usize {
        self.columns.iter().map(ColumnEncoder::encoded_size).sum()
    }

    pub(super) fn memory(&self) -> usize {
        let encoding: usize = self.columns.iter().map(ColumnEncoder::memory).sum();
        encoding + self.written().min(self.destination.part_size)
    }

    /// Adds rows to the open row group, each column in a task of its own.
    pub(super) async fn encode(&mut self, batches: Vec<RecordBatch>, bytes: usize) -> Result<()> {
        let destination = Arc::clone(&self.destination);
        let fields = destination.file_schema.fields();
        if self.columns.is_empty() {
            let row_group = self.parquet.flushed_row_groups().len();
            let writers = self.factory.create_column_writers(row_group);
            let mut writers = writers.map_err(failed)?.into_iter();
            let leaves = self.parquet.schema_descr().columns();
            for field in fields {
                let leaves = &leaves[leaves.len() - writers.len()..];
                let writers = writers
                    .by_ref()
                    .take(chunks_of(field.data_type()))
                    .collect();
                self.columns.push(ColumnEncoder::new(
                    field,
                    leaves,
                    writers,
                    &destination.properties,
                ));
            }
        }
        for batch in &batches {
            destination.indexed.find_nans(batch, &mut self.with_nans);
        }
        let mut tasks = Tasks::new(usize::MAX);
        for (at, mut column) in std::mem::take(&mut self.columns).into_iter().enumerate() {
            let arrays = Vec::from_iter(batches.iter().map(|batch| Arc::clone(batch.column(at))));
            let encode = async move {
                let written = arrays.iter().try_for_each(|array| column.write(array));
                written.map(|()| column).map_err(failed)
            };
            if bytes < PARALLEL_BYTES || destination.parallelism() == 1 {
                let column = encode.await?;
                self.columns.push(column);
            } else {
                tasks.start(encode).await?;
            }
        }
        let encoded = tasks.finish().await?;
        self.columns.extend(encoded);
        Ok(())
    }

    pub(super) async fn end_row_group(&mut self) -> Result<()> {
        if self.columns.is_empty() {
            return Ok(());
        }
        self.append_row_group().map_err(failed)?;
        self.send().await
    }

    fn append_row_group(&mut self) -> Result<(), ParquetError> {
        let size = self.row_group_size();
        self.parquet.inner_mut().reserve(size + size / 16);
        let mut row_group = self.parquet.next_row_group()?;
        for column in self.columns.drain(..) {
            column.append_to(&mut row_group)?;
        }
        row_group.close()?;
        Ok(self.parquet.flush()?)
    }

    async fn send(&mut self) -> Result<()> {
        let mut bytes = std::mem::take(self.parquet.inner_mut());
        bytes.shrink_to_fit();
        self.upload.put(bytes.into()).await.map_err(storage_error)
    }

    /// The file is in the store, and on disk, when this returns.
    pub(super) async fn finish(mut self) -> Result<Arc<DataFile>> {
        self.end_row_group().await?;
        let footer = self.parquet.finish().map_err(failed)?;
        self.send().await?;
        let size = self.written() as u64;
        let (mut upload, key) = (self.upload, self.key.clone());
        let complete = async move {
            let uploaded = upload.shutdown().await;
            uploaded.map_err(|cause| match cause.downcast::<object_store::Error>() {
                Ok(cause) => storage_error(cause),
                Err(cause) => error!(FilesystemError, "Cannot write {key}: {cause}"),
            })
        };
        let staging = &self.destination.staging;
        staging.see_through(Box::pin(complete)).await?;
        let indexed = &self.destination.indexed;
        let statistics = indexed.to_json(footer.row_groups(), &self.with_nans);
        Ok(Arc::new(DataFile {
            path: partition::logged_path(self.key.as_ref()),
            size,
            modified_millis: Utc::now().timestamp_millis(),
            partition_values: self.partition,
            statistics: FileStatistics::parse(&statistics),
            ..DataFile::default()
        }))
    }
}

fn failed(cause: ParquetError) -> Error {
    Error::from(DataFusionError::from(cause)).context("Cannot encode a data file")
}

/// The bytes of the values themselves, not of the buffers that a slice shares with others.
pub(super) fn size_of_rows(columns: &[ArrayRef]) -> usize {
    let size = |array: &ArrayRef| match array.as_string_view_opt() {
        Some(text) => text.len() * size_of::<u128>() + text.total_buffer_bytes_used(),
        None => (array.to_data().get_slice_memory_size())
            .unwrap_or_else(|_| array.get_array_memory_size()),
    };
    columns.iter().map(size).sum()
}

/// Copies strings out of buffers that they fill only in part, and would keep alive.
pub(super) fn compact(batch: &RecordBatch) -> Result<RecordBatch> {
    let columns = batch.columns().iter().cloned();
    let columns = columns.map(sandbar_columnar::compact).collect();
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}
