//! Reads a data file's bytes for one scan, and names the file in its errors.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use datafusion::physical_plan::metrics::Count;
use futures::FutureExt;
use futures::future::BoxFuture;
use parquet::arrow::async_reader::MetadataFetch;
use parquet::errors::ParquetError;
use sandbar_common::{Error, Result, error};

use crate::delta::files::{DataFile, StoredFile};
use crate::delta::table::TableAccess;

#[derive(Debug)]
pub(in crate::delta) struct FileBytes {
    table: Arc<TableAccess>,
    file: Arc<DataFile>,
    /// The end of the file, which for a small file is all of it, so that it costs one request.
    tail: OnceLock<Bytes>,
    bytes_read: Count,
}

impl FileBytes {
    pub(in crate::delta) fn new(
        table: Arc<TableAccess>,
        file: Arc<DataFile>,
        bytes_read: Count,
    ) -> Self {
        Self {
            table,
            file,
            tail: OnceLock::new(),
            bytes_read,
        }
    }

    pub(super) fn size(&self) -> u64 {
        self.file.size
    }

    pub(super) async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if ranges
            .iter()
            .any(|r| r.start > r.end || r.end > self.size())
        {
            return Err(self.damaged(&ParquetError::EOF("it points past its end".into())));
        }
        if ranges.is_empty() {
            return Ok(Vec::new());
        }
        if let Some(tail) = self.tail.get() {
            let start = self.size() - tail.len() as u64;
            if ranges.iter().all(|range| range.start >= start) {
                let slice = |r: &Range<u64>| (r.start - start) as usize..(r.end - start) as usize;
                return Ok(ranges
                    .iter()
                    .map(|range| tail.slice(slice(range)))
                    .collect());
            }
        }
        let parts = StoredFile::data(&self.table, &self.file)?;
        let parts = parts.read_ranges(ranges).await?;
        self.bytes_read.add(parts.iter().map(Bytes::len).sum());
        if let ([range], [part]) = (ranges, &parts[..])
            && range.end == self.size()
        {
            self.tail.get_or_init(|| part.clone());
        }
        Ok(parts)
    }

    pub(super) fn damaged(&self, cause: &(dyn std::error::Error + 'static)) -> Error {
        Error::find_in(cause)
            .cloned()
            .unwrap_or_else(|| self.explain(error!(BadData, "it is not valid Parquet ({cause})")))
    }

    pub(super) fn explain(&self, error: Error) -> Error {
        let url = self.table.storage.resolve(&self.file.path);
        let name = url.as_ref().map_or(&*self.file.path, |url| url.as_str());
        error.context(format!("Cannot read data file {name}"))
    }
}

impl MetadataFetch for &FileBytes {
    fn fetch(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        async move {
            let parts = self.read(std::slice::from_ref(&range)).await;
            let parts = parts.map_err(|error| ParquetError::External(Box::new(error)))?;
            Ok(parts.into_iter().next().unwrap_or_default())
        }
        .boxed()
    }
}
