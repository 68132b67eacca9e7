//! The data files of a snapshot, with their partition values and statistics as arrays.

mod assignment;
mod checkpoint_pages;
mod json_fields;
mod json_template;
mod list;
mod partition;
mod statistics;
mod stored;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::{concat, take};
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use parking_lot::Mutex;
use sandbar_columnar::{ColumnSummary, Zones};
use sandbar_common::Result;

pub(super) use assignment::{Assignment, Cut, Placement};
pub(super) use list::{child, list, read_vector};
pub(super) use statistics::{FileStatistics, LoggedColumn};
pub(super) use stored::StoredFile;

pub(super) use checkpoint_pages::read_checkpoint;

use super::deletion_vector;
use super::schema::{Column, LeafPath};
use super::table::TableAccess;

/// Parsing the statistics of this many files takes so little that they are not kept.
const FEW_FILES: usize = 256;

#[derive(Debug, Default)]
pub(super) struct DataFile {
    /// As the log writes it: URL-encoded, and usually relative to the table.
    pub(super) path: Arc<str>,
    pub(super) size: u64,
    pub(super) modified_millis: i64,
    /// By physical name. NULLs are left out. Neighbours in one partition share theirs.
    pub(super) partition_values: Arc<[(String, String)]>,
    pub(super) statistics: FileStatistics,
    /// The rows to leave out.
    pub(super) deleted: Option<Box<DeletionVectorDescriptor>>,
    /// If set, the only rows to read: the change feed wants those that a commit deleted.
    pub(super) only: Option<Box<DeletionVectorDescriptor>>,
    /// A new file gets this when it is committed.
    pub(super) tracking: Option<RowTracking>,
    pub(super) cluster: Option<Arc<Cluster>>,
}

/// What a row's id and commit version are, unless its file holds others for it.
#[derive(Clone, Copy, Debug)]
pub(super) struct RowTracking {
    /// That of the file's first row. The others follow.
    pub(super) first_row_id: i64,
    pub(super) commit_version: i64,
}

/// Who has clustered a file, and what it noted about that.
#[derive(Debug)]
pub(super) struct Cluster {
    pub(super) provider: String,
    pub(super) tags: BTreeMap<String, String>,
}

impl DataFile {
    pub(super) fn duplicate(&self) -> Self {
        Self {
            path: Arc::clone(&self.path),
            size: self.size,
            modified_millis: self.modified_millis,
            partition_values: Arc::clone(&self.partition_values),
            statistics: FileStatistics::parse(&self.statistics.json),
            deleted: self.deleted.clone(),
            only: None,
            tracking: self.tracking,
            cluster: self.cluster.clone(),
        }
    }

    /// Refuses a log that points beyond the allowed locations, whether or not a query reads there.
    pub(super) fn ensure_confined(&self, table: &TableAccess) -> Result<()> {
        table.storage.check(&self.path)?;
        for vector in [&self.deleted, &self.only].into_iter().flatten() {
            if let Some(path) = deletion_vector::path_of(vector)? {
                table.storage.check(&path)?;
            }
        }
        Ok(())
    }

    /// How many rows a scan finds, if the log tells.
    pub(super) fn live_rows(&self) -> Option<u64> {
        let deleted = self.deleted.as_ref().map_or(0, |vector| vector.cardinality);
        let stored = self.statistics.num_records.filter(|_| self.only.is_none());
        stored?.checked_sub(deleted.try_into().ok()?)
    }
}

/// One column over some files.
#[derive(Debug)]
pub(super) struct ColumnZones {
    /// A zone for each file.
    pub(super) zones: Zones,
    summary: OnceLock<ColumnSummary>,
}

impl ColumnZones {
    fn new(zones: Zones) -> Arc<Self> {
        let summary = OnceLock::new();
        Arc::new(Self { zones, summary })
    }

    /// Those of the files at `positions`, which ascend.
    pub(super) fn of_files(self: &Arc<Self>, positions: &UInt32Array) -> Result<Arc<Self>> {
        if positions.len() == self.zones.min.len() {
            return Ok(Arc::clone(self));
        }
        Ok(Self::new(self.zones.take(positions)?))
    }

    pub(super) fn summary(&self) -> &ColumnSummary {
        let summarize = || ColumnSummary::of(&self.zones).unwrap_or_default();
        self.summary.get_or_init(summarize)
    }
}

/// A value for each file, and those values as zones.
#[derive(Clone, Debug)]
pub(super) struct FileValues {
    pub(super) values: ArrayRef,
    pub(super) zones: Arc<ColumnZones>,
}

impl FileValues {
    pub(super) fn new(values: ArrayRef) -> Result<Self> {
        let zones = ColumnZones::new(Zones::of_constants(&values)?);
        Ok(Self { values, zones })
    }
}

/// Sums over some files.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Totals {
    pub(super) files: usize,
    pub(super) bytes: u64,
    /// Exact if `rows_are_exact`; otherwise partly guessed from file sizes.
    pub(super) rows: u64,
    pub(super) rows_are_exact: bool,
}

impl Totals {
    const GUESSED_BYTES_PER_ROW: u64 = 64;

    pub(super) fn of<'a>(files: impl IntoIterator<Item = &'a Arc<DataFile>>) -> Self {
        let mut totals = Self {
            rows_are_exact: true,
            ..Self::default()
        };
        for file in files {
            let rows = file.live_rows();
            totals.files += 1;
            totals.bytes = totals.bytes.saturating_add(file.size);
            totals.rows_are_exact &= rows.is_some();
            let rows = rows.unwrap_or(file.size.div_ceil(Self::GUESSED_BYTES_PER_ROW));
            totals.rows = totals.rows.saturating_add(rows);
        }
        totals.rows_are_exact &= i64::try_from(totals.rows).is_ok();
        totals
    }
}

/// A column's text is parsed when a query first needs it, and then kept.
#[derive(Debug)]
pub(super) struct FileSet {
    files: Vec<Arc<DataFile>>,
    totals: Totals,
    partitions: Mutex<HashMap<Arc<Column>, FileValues>>,
    statistics: Mutex<HashMap<LeafPath, Arc<ColumnZones>>>,
    assignment: Mutex<Option<Arc<Assignment>>>,
}

impl FileSet {
    pub(super) fn new(files: Vec<Arc<DataFile>>) -> Self {
        Self {
            totals: Totals::of(&files),
            files,
            partitions: Mutex::default(),
            statistics: Mutex::default(),
            assignment: Mutex::default(),
        }
    }

    /// For files that come without their statistics' text.
    pub(super) fn set_statistics(&mut self, path: LeafPath, zones: Zones) {
        let statistics = self.statistics.get_mut();
        statistics.insert(path, ColumnZones::new(zones));
    }

    /// Which of `workers` reads which file of the table at `location`.
    pub(super) fn assignment(&self, location: &str, workers: &[String]) -> Arc<Assignment> {
        let mut known = self.assignment.lock();
        known.take_if(|known| known.workers != workers);
        let assign = || Arc::new(Assignment::new(&self.files, location, workers));
        Arc::clone(known.get_or_insert_with(assign))
    }

    pub(super) fn files(&self) -> &[Arc<DataFile>] {
        &self.files
    }

    pub(super) fn totals(&self) -> Totals {
        self.totals
    }

    pub(super) fn partition_values(&self, column: &Arc<Column>) -> Result<FileValues> {
        let mut parsed = self.partitions.lock();
        if let Some(values) = parsed.get(column) {
            return Ok(values.clone());
        }
        let values = FileValues::new(partition::parse(&self.files, column)?)?;
        parsed.insert(Arc::clone(column), values.clone());
        Ok(values)
    }

    /// The zones of each of `paths` over the files at `positions`, for a query that will ask about
    /// `scope` files in all. Paths that are not yet parsed share one pass.
    pub(super) fn statistics(
        &self,
        paths: &[LeafPath],
        positions: &UInt32Array,
        scope: usize,
    ) -> Result<Vec<Arc<ColumnZones>>> {
        let mut parsed = self.statistics.lock();
        let missing: Vec<_> = paths.iter().filter(|p| !parsed.contains_key(*p)).collect();
        if !missing.is_empty() && scope <= FEW_FILES.min(self.files.len() / 8) {
            drop(parsed);
            let files = positions
                .values()
                .iter()
                .map(|at| &self.files[*at as usize]);
            let zones = statistics::parse(&Vec::from_iter(files.cloned()), &Vec::from_iter(paths))?;
            return Ok(zones.into_iter().map(ColumnZones::new).collect());
        }
        if !missing.is_empty() {
            for (path, zones) in missing
                .iter()
                .zip(statistics::parse(&self.files, &missing)?)
            {
                parsed.insert(LeafPath::clone(path), ColumnZones::new(zones));
            }
        }
        let all: Vec<_> = paths.iter().map(|path| Arc::clone(&parsed[path])).collect();
        drop(parsed);
        all.iter().map(|zones| zones.of_files(positions)).collect()
    }

    /// `added`, then the files at the positions `kept`. What was parsed for those carries over.
    fn updated(&self, added: Vec<Arc<DataFile>>, kept: Vec<u32>) -> Result<Self> {
        let old_files = kept.iter().map(|at| &self.files[*at as usize]);
        let mut updated = Self::new(added.iter().chain(old_files).cloned().collect());
        let kept = UInt32Array::from(kept);
        for (column, old) in self.partitions.lock().iter() {
            // A bad value is for the queries that read this column to report.
            let Ok(new) = partition::parse(&added, column) else {
                continue;
            };
            let values = FileValues::new(concat(&[&new, &take(&old.values, &kept, None)?])?)?;
            let partitions = updated.partitions.get_mut();
            partitions.insert(Arc::clone(column), values);
        }
        let old = self.statistics.lock();
        let paths: Vec<_> = old.keys().collect();
        for (path, new) in paths.iter().zip(statistics::parse(&added, &paths)?) {
            let zones = ColumnZones::new(new.concat(&old[*path].zones.take(&kept)?)?);
            let statistics = updated.statistics.get_mut();
            statistics.insert(LeafPath::clone(path), zones);
        }
        Ok(updated)
    }
}
