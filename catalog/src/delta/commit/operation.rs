//! What a commit says that it did, in Spark's words.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::settle::Changes;
use super::sink::RowCounts;
use crate::delta::files::DataFile;

#[derive(Clone, Debug)]
pub struct Operation {
    pub(super) name: String,
    pub(super) parameters: BTreeMap<String, String>,
    metrics: BTreeMap<String, u64>,
}

impl Operation {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            parameters: BTreeMap::new(),
            metrics: BTreeMap::new(),
        }
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.parameters.insert(name.to_owned(), value.to_string());
        self
    }

    /// Spark writes lists and maps as JSON text.
    pub fn with_json(self, name: &str, value: &(impl Serialize + ?Sized)) -> Self {
        self.with(name, serde_json::to_string(value).unwrap_or_default())
    }

    /// Adds a metric, or overrides one that the commit would count itself.
    pub fn with_metric(mut self, name: &str, value: u64) -> Self {
        self.metrics.insert(name.to_owned(), value);
        self
    }

    /// One operation for all the statements of a transaction.
    pub(super) fn of_all(operations: &[Self], creates: bool, has_written: bool) -> Self {
        if let Some(creation) = operations.iter().rfind(|it| it.is_creation()) {
            let verb = if creates {
                "CREATE TABLE"
            } else {
                creation.name.as_str()
            };
            return Self {
                name: format!("{verb}{}", if has_written { " AS SELECT" } else { "" }),
                ..creation.clone()
            };
        }
        match operations {
            [only] => only.clone(),
            _ => {
                let names = Vec::from_iter(operations.iter().map(|it| &it.name));
                Self::new("TRANSACTION").with_json("operations", &names)
            }
        }
    }

    /// Joins `operations`, where statements of one kind keep the parameters that they share.
    pub(super) fn add_to(self, operations: &mut Vec<Self>) {
        match operations.iter_mut().find(|it| it.name == self.name) {
            Some(creation) if self.is_creation() => *creation = self,
            Some(earlier) => earlier
                .parameters
                .retain(|name, value| self.parameters.get(name) == Some(value)),
            None => operations.push(self),
        }
    }

    fn is_creation(&self) -> bool {
        self.name.starts_with("CREATE")
    }

    pub(super) fn metrics(
        &self,
        rows: RowCounts,
        changes: &Changes,
        elapsed: Duration,
    ) -> BTreeMap<String, String> {
        let count = |files: &[Arc<DataFile>]| files.len() as u64;
        let bytes = |files: &[Arc<DataFile>]| files.iter().map(|file| file.size).sum::<u64>();
        let (added, removed) = (&changes.added[..], &changes.removed[..]);
        let (copied, vectors) = (changes.copied_rows, changes.marked.len() as u64);
        let time = ("executionTimeMs", elapsed.as_millis() as u64);
        let removals = [
            ("numRemovedFiles", count(removed)),
            ("numRemovedBytes", bytes(removed)),
        ];
        let row_changes = |own: &[(&'static str, u64)]| {
            let shared = [
                ("numAddedFiles", count(added)),
                ("numAddedBytes", bytes(added)),
                ("numAddedChangeFiles", count(&changes.change_files)),
                ("numDeletionVectorsAdded", vectors),
                ("numCopiedRows", copied),
                time,
            ];
            [own, &shared, &removals].concat()
        };
        let (deleted, updated) = (
            ("numDeletedRows", rows.deleted),
            ("numUpdatedRows", rows.updated),
        );
        let counted = match self.name.as_str() {
            "DELETE" | "TRUNCATE" => row_changes(&[deleted]),
            "UPDATE" => row_changes(&[updated]),
            "TRANSACTION" => row_changes(&[deleted, updated, ("numInsertedRows", rows.inserted)]),
            "MERGE" => vec![
                ("numTargetRowsInserted", rows.inserted),
                ("numTargetRowsUpdated", rows.updated),
                ("numTargetRowsDeleted", rows.deleted),
                ("numTargetRowsCopied", copied),
                ("numOutputRows", rows.inserted + rows.updated + copied),
                ("numTargetFilesAdded", count(added)),
                ("numTargetBytesAdded", bytes(added)),
                ("numTargetFilesRemoved", count(removed)),
                ("numTargetBytesRemoved", bytes(removed)),
                ("numTargetChangeFilesAdded", count(&changes.change_files)),
                ("numTargetDeletionVectorsAdded", vectors),
                time,
            ],
            name if name == "WRITE" || name.ends_with(" AS SELECT") => {
                let written = [
                    ("numFiles", count(added)),
                    ("numOutputRows", rows.inserted),
                    ("numOutputBytes", bytes(added)),
                ];
                let removals = removals.into_iter().filter(|_| !removed.is_empty());
                written.into_iter().chain(removals).collect()
            }
            _ => Vec::new(),
        };
        let given = self.metrics.iter().map(|(name, n)| (name.as_str(), *n));
        let all = counted.into_iter().chain(given);
        all.map(|(name, n)| (name.to_owned(), n.to_string()))
            .collect()
    }
}
