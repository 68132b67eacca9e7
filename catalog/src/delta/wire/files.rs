//! Data files, as nodes describe them to each other.

use std::sync::Arc;

use delta_kernel::actions::deletion_vector::{DeletionVectorDescriptor, DeletionVectorStorageType};
use sandbar_common::Result;
use serde::{Deserialize, Serialize};

use super::damaged;
use crate::delta::files::{DataFile, FileStatistics};
use crate::delta::table::TableAccess;

#[derive(Default, Serialize, Deserialize)]
pub(in crate::delta) struct FileMessage {
    path: Arc<str>,
    size: u64,
    modified_millis: i64,
    deleted: Option<Box<VectorMessage>>,
    only: Option<Box<VectorMessage>>,
    partition_values: Arc<[(String, String)]>,
    statistics: String,
}

#[derive(Serialize, Deserialize)]
struct VectorMessage {
    storage_type: String,
    path_or_inline_dv: String,
    offset: Option<i32>,
    size_in_bytes: i32,
    cardinality: i64,
}

impl FileMessage {
    /// Leaves out partition values and statistics: a scan sends the few that it needs, parsed.
    pub(in crate::delta) fn to_read(file: &DataFile) -> Self {
        Self {
            path: Arc::clone(&file.path),
            size: file.size,
            modified_millis: file.modified_millis,
            deleted: file.deleted.as_deref().map(VectorMessage::of),
            only: file.only.as_deref().map(VectorMessage::of),
            ..Self::default()
        }
    }

    /// All that a commit says of a new file.
    pub(in crate::delta) fn to_commit(file: &DataFile) -> Self {
        Self {
            partition_values: Arc::clone(&file.partition_values),
            statistics: file.statistics.json.to_string(),
            ..Self::to_read(file)
        }
    }

    /// Fails for a file beyond the locations that this node allows.
    pub(in crate::delta) fn into_file(self, table: &TableAccess) -> Result<Arc<DataFile>> {
        let vector = |it: Option<Box<VectorMessage>>| it.map(|it| it.into_vector()).transpose();
        let mut file = DataFile {
            path: self.path,
            size: self.size,
            modified_millis: self.modified_millis,
            deleted: vector(self.deleted)?,
            only: vector(self.only)?,
            partition_values: self.partition_values,
            ..DataFile::default()
        };
        if !self.statistics.is_empty() {
            file.statistics = FileStatistics::parse(&self.statistics);
        }
        file.ensure_confined(table)?;
        Ok(Arc::new(file))
    }
}

impl VectorMessage {
    fn of(vector: &DeletionVectorDescriptor) -> Box<Self> {
        Box::new(Self {
            storage_type: vector.storage_type.to_string(),
            path_or_inline_dv: vector.path_or_inline_dv.clone(),
            offset: vector.offset,
            size_in_bytes: vector.size_in_bytes,
            cardinality: vector.cardinality,
        })
    }

    fn into_vector(self) -> Result<Box<DeletionVectorDescriptor>> {
        let storage_type = self.storage_type.parse::<DeletionVectorStorageType>();
        Ok(Box::new(DeletionVectorDescriptor {
            storage_type: storage_type.map_err(damaged)?,
            path_or_inline_dv: self.path_or_inline_dv,
            offset: self.offset,
            size_in_bytes: self.size_in_bytes,
            cardinality: self.cardinality,
        }))
    }
}
