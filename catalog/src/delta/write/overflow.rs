//! The rows of the partitions for which a writer has no open file. They wait in a temporary file,
//! so that each partition still ends up in one data file and not in many small ones.

use std::fs::File;
use std::io::{BufWriter, Seek};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::ipc::reader::FileReader;
use arrow::ipc::writer::FileWriter;
use foldhash::HashMap;
use sandbar_common::{Error, Result, error};

use super::file::compact;
use super::partition::Partition;

pub(super) struct Overflow {
    file: FileWriter<BufWriter<File>>,
    batches: usize,
    /// The numbers of each partition's batches.
    partitions: HashMap<Partition, Vec<usize>>,
}

pub(super) struct OverflowReader(FileReader<File>);

impl Overflow {
    pub(super) fn new(schema: &Schema) -> Result<Self> {
        let file = tempfile::tempfile().map_err(failed)?;
        Ok(Self {
            file: FileWriter::try_new_buffered(file, schema).map_err(failed)?,
            batches: 0,
            partitions: HashMap::default(),
        })
    }

    pub(super) fn holds(&self, partition: &Partition) -> bool {
        self.partitions.contains_key(partition)
    }

    pub(super) fn add(&mut self, partition: &Partition, batch: &RecordBatch) -> Result<()> {
        self.file.write(&compact(batch)?).map_err(failed)?;
        let batches = self.partitions.entry(partition.clone()).or_default();
        batches.push(self.batches);
        self.batches += 1;
        Ok(())
    }

    pub(super) fn reopen(self) -> Result<(OverflowReader, HashMap<Partition, Vec<usize>>)> {
        let buffered = self.file.into_inner().map_err(failed)?;
        let mut file = buffered.into_inner().map_err(failed)?;
        file.rewind().map_err(failed)?;
        let reader = FileReader::try_new(file, None).map_err(failed)?;
        Ok((OverflowReader(reader), self.partitions))
    }
}

impl OverflowReader {
    pub(super) fn read(&mut self, batch: usize) -> Result<RecordBatch> {
        self.0.set_index(batch).map_err(failed)?;
        let read = self.0.next().ok_or_else(|| failed("it is cut short"))?;
        read.map_err(failed)
    }
}

fn failed(cause: impl std::fmt::Display) -> Error {
    let folder = std::env::temp_dir();
    error!(
        FilesystemError,
        "Cannot use a temporary file in {}: {cause}",
        folder.display()
    )
}
