//! Decides whether a transaction may commit after a rival that it has not seen.
//!
//! It may if it would have done the same with the rival's commit before it. Under the default
//! isolation, `WriteSerializable`, a rival that only appended may also count as coming after it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::row::{RowConverter, SortField};
use parking_lot::Mutex;
use sandbar_common::{Result, bail};

use super::row_tracking::assigns_row_ids;
use super::settle::Changes;
use crate::delta::domains::{CLUSTERING, ROW_TRACKING, parse_highest_row_id};
use crate::delta::files::{DataFile, FileSet};
use crate::delta::history::Commit;
use crate::delta::scan::FilesRead;
use crate::delta::schema::TableSchema;
use crate::delta::snapshot::Snapshot;

/// What a transaction's outcome depends on.
#[derive(Debug, Default)]
pub(in crate::delta) struct Reads(Mutex<Recorded>);

#[derive(Debug, Default)]
struct Recorded {
    whole_table: bool,
    scans: Vec<FilesRead>,
    partitions: Vec<PartitionSet>,
}

impl Reads {
    pub(in crate::delta) fn record(&self, scan: FilesRead) {
        self.0.lock().scans.push(scan);
    }

    pub(super) fn record_whole_table(&self) {
        self.0.lock().whole_table = true;
    }

    pub(super) fn record_partitions(&self, partitions: PartitionSet) {
        self.0.lock().partitions.push(partitions);
    }

    pub(super) fn is_empty(&self) -> bool {
        let recorded = self.0.lock();
        !recorded.whole_table && recorded.scans.is_empty() && recorded.partitions.is_empty()
    }

    fn may_match(&self, view: &Arc<Snapshot>, files: &Arc<FileSet>) -> bool {
        let recorded = self.0.lock();
        // What cannot be judged, as when a filter fails on a rival's values, may match.
        let in_scan = |scan: &FilesRead| scan.filter.admits_any(view, files).unwrap_or(true);
        let in_set = |set: &PartitionSet| match set.contains(files) {
            Ok(verdicts) => verdicts.contains(&true),
            Err(_) => true,
        };
        recorded.whole_table
            || recorded.scans.iter().any(in_scan)
            || recorded.partitions.iter().any(in_set)
    }
}

/// Some partitions, known by their values. Writers spell the same value in different ways.
#[derive(Debug)]
pub(super) struct PartitionSet {
    schema: Arc<TableSchema>,
    keys: HashSet<Vec<u8>>,
}

impl PartitionSet {
    pub(super) fn of(table: &Snapshot, files: &[Arc<DataFile>]) -> Result<Self> {
        let schema = Arc::clone(table.table_schema());
        let keys = partition_keys(&schema, &FileSet::new(files.to_vec()))?;
        let keys = keys.into_iter().collect();
        Ok(Self { schema, keys })
    }

    /// A verdict for each of `files`.
    pub(super) fn contains(&self, files: &FileSet) -> Result<Vec<bool>> {
        let keys = partition_keys(&self.schema, files)?;
        Ok(keys.iter().map(|key| self.keys.contains(key)).collect())
    }
}

fn partition_keys(schema: &TableSchema, files: &FileSet) -> Result<Vec<Vec<u8>>> {
    let (mut fields, mut values) = (Vec::new(), Vec::new());
    for column in schema.partition_columns() {
        fields.push(SortField::new(column.data_type().clone()));
        values.push(files.partition_values(column)?.values);
    }
    if fields.is_empty() {
        return Ok(vec![Vec::new(); files.files().len()]);
    }
    let keys = RowConverter::new(fields)?.convert_columns(&values)?;
    Ok(keys.iter().map(|key| key.data().to_vec()).collect())
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum IsolationLevel {
    Serializable,
    WriteSerializable,
    /// For a commit that only moves rows between files.
    SnapshotIsolation,
}

pub(super) struct ConflictCheck<'a> {
    view: &'a Arc<Snapshot>,
    reads: &'a Reads,
    changes: &'a Changes,
    app_versions: &'a BTreeMap<String, i64>,
    /// Whether even a rival that read nothing has to be ordered before us.
    minds_appends: bool,
    /// The paths that we read or remove. Few commits meet a rival that removes any file.
    needed: Option<HashSet<Arc<str>>>,
    /// Of those that the admitted rivals have given out. Ours follow it.
    pub(super) highest_row_id: Option<i64>,
}

impl<'a> ConflictCheck<'a> {
    pub(super) fn new(
        view: &'a Arc<Snapshot>,
        reads: &'a Reads,
        changes: &'a Changes,
        app_versions: &'a BTreeMap<String, i64>,
        minds_appends: bool,
    ) -> Self {
        Self {
            view,
            reads,
            changes,
            app_versions,
            minds_appends,
            needed: None,
            highest_row_id: None,
        }
    }

    pub(super) fn admit(&mut self, rival: &Commit) -> Result<()> {
        let domain = |name: &str| rival.domains.iter().find(|it| it["domain"] == name);
        let mut apps = rival.app_versions.iter();
        let cause = if apps.any(|it| self.app_versions.contains_key(&it.app_id)) {
            "was made under the same application id"
        } else if rival.protocol.is_some() {
            "changed the table's protocol"
        } else if rival.metadata.is_some() {
            "changed the table's columns or properties"
        } else if domain(CLUSTERING).is_some() {
            "changed the table's clustering"
        } else if self.numbers_our_file(rival) {
            "gave row ids to a file that this transaction changes"
        } else if self.removes_needed_file(rival) {
            "changed or removed a file that this transaction read"
        } else if self.adds_rows_to_reads(rival) {
            "added rows that this transaction should have read"
        } else {
            if let Some(text) = domain(ROW_TRACKING).and_then(|it| it["configuration"].as_str()) {
                self.highest_row_id = self.highest_row_id.max(Some(parse_highest_row_id(text)?));
            }
            return Ok(());
        };
        let operation = rival.info.fields["operation"].as_str();
        bail!(
            TransactionConflict,
            "A concurrent {} (version {}) of the table at {} {cause}. Nothing was committed; \
             run it again",
            operation.unwrap_or("commit"),
            rival.version,
            self.view.location()
        );
    }

    /// A backfill adds files again without removing them.
    fn numbers_our_file(&self, rival: &Commit) -> bool {
        let again = rival.adds.iter().filter(|it| it.data_change == Some(false));
        let again: HashSet<_> = again.map(|add| add.path.as_str()).collect();
        let marked = self.changes.marked.iter().map(|(old, _)| old);
        let mut ours = marked
            .chain(&self.changes.removed)
            .chain(&self.changes.backfilled);
        !again.is_empty()
            && assigns_row_ids(self.view.kernel().table_configuration())
            && ours.any(|file| again.contains(&*file.path))
    }

    fn removes_needed_file(&mut self, rival: &Commit) -> bool {
        if rival.removes.is_empty() {
            return false;
        }
        let (recorded, changes) = (self.reads.0.lock(), self.changes);
        let needed = self.needed.get_or_insert_with(|| {
            let read = recorded.scans.iter().flat_map(FilesRead::files);
            let marked = changes.marked.iter().map(|(old, _)| old);
            let files = read.chain(&changes.removed).chain(marked);
            files.map(|file| Arc::clone(&file.path)).collect()
        });
        let mut removed = rival.removes.iter();
        recorded.whole_table || removed.any(|file| needed.contains(file.path.as_str()))
    }

    fn adds_rows_to_reads(&self, rival: &Commit) -> bool {
        let is_blind = rival.info.fields["isBlindAppend"] == true;
        if (is_blind && !self.minds_appends) || self.reads.is_empty() {
            return false;
        }
        let added = rival.adds.iter().filter(|it| it.data_change != Some(false));
        let added = Vec::from_iter(added.map(|add| Arc::new(add.to_file(&rival.info))));
        !added.is_empty()
            && self
                .reads
                .may_match(self.view, &Arc::new(FileSet::new(added)))
    }
}
