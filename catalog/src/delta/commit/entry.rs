//! A commit's text. Its time and its row ids depend on the commit before it, so they are set anew
//! for each version that it tries.

use std::collections::BTreeMap;

use bytes::Bytes;
use chrono::Utc;
use delta_kernel::table_features::TableFeature;
use object_store::PutPayload;
use sandbar_common::{Result, error};
use serde_json::{Value, json};

use super::actions;
use super::bookkeeping::FIRST_TIMESTAMP;
use super::features::has_commit_timestamps;
use super::row_tracking::assigns_row_ids;
use super::settle::Changes;
use crate::delta::domains::{clustering_action, row_tracking_action};
use crate::delta::files::RowTracking;
use crate::delta::snapshot::Snapshot;

pub(super) struct Entry {
    /// The body of the `commitInfo` action.
    pub(super) info: Value,
    /// The `protocol`, `metaData` and `domainMetadata` actions.
    definition: Vec<Value>,
    /// The file and `txn` actions that are the same for any version.
    settled: Bytes,
    /// The `add` actions that need row ids, each with its number of rows.
    unnumbered: Vec<(Value, u64)>,
    pub(super) timestamps: Timestamps,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Timestamps {
    Off,
    On,
    /// This commit switches them on, after others that had none.
    Beginning,
}

/// What the commits before a version have used up.
#[derive(Clone, Copy, Default)]
pub(super) struct Taken {
    pub(super) millis: Option<i64>,
    pub(super) row_id: Option<i64>,
}

/// An [`Entry`] as one version.
pub(super) struct Attempt {
    pub(super) version: u64,
    pub(super) millis: i64,
    pub(super) definition: Vec<Value>,
    pub(super) text: PutPayload,
}

impl Entry {
    pub(super) async fn new(
        base: Option<&Snapshot>,
        view: &Snapshot,
        changes: &Changes,
        changes_rows: bool,
        app_versions: &BTreeMap<String, i64>,
    ) -> Result<Self> {
        let table = view.kernel().table_configuration();
        let before = base.map(|base| base.kernel().table_configuration());
        let timestamps = match before.is_none_or(has_commit_timestamps) {
            _ if !has_commit_timestamps(table) => Timestamps::Off,
            true => Timestamps::On,
            false => Timestamps::Beginning,
        };
        let mut definition = actions::definition(table, before)?;
        if timestamps == Timestamps::Beginning
            && before.map(|it| it.metadata()) == Some(table.metadata())
        {
            definition.push(json!({"metaData": actions::metadata(table)?}));
        }
        let clustering = view.staged().and_then(|staged| staged.clustering.as_ref());
        if let Some(clustering) = clustering.filter(|_| is_clustered(view)) {
            let logged = match base.filter(|base| is_clustered(base)) {
                Some(base) => Some(base.clustering().await?),
                None => None,
            };
            if logged.as_ref() != Some(clustering) {
                definition.push(clustering_action(clustering));
            }
        }

        // A removed file has the partition columns of before, which a replaced table has lost.
        let (old_schema, schema) = (base.unwrap_or(view).table_schema(), view.table_schema());
        let (marked, now) = (changes.marked.iter(), Utc::now().timestamp_millis());
        let removed = changes
            .removed
            .iter()
            .chain(marked.clone().map(|(old, _)| old));
        let removes = removed.map(|file| actions::remove(file, old_schema, changes_rows, now));
        let added = changes.added.iter().chain(marked.map(|(_, new)| new));
        let added = added.map(|file| (file, changes_rows));
        let added = added.chain(changes.backfilled.iter().map(|file| (file, false)));
        let (mut unnumbered, numbers) = (Vec::new(), assigns_row_ids(table));
        let adds = added.filter_map(|(file, changes_rows)| {
            let add = actions::add(file, schema, changes_rows);
            match file.statistics.num_records {
                Some(rows) if numbers && file.tracking.is_none() => unnumbered.push((add, rows)),
                _ => return Some(add),
            }
            None
        });
        let change_files = changes.change_files.iter();
        let change_files = change_files.map(|file| actions::change_file(file, schema));
        let apps = app_versions.iter();
        let apps = apps.map(|(app_id, version)| actions::app_version(app_id, *version, now));
        let settled = actions::lines(apps.chain(removes).chain(adds).chain(change_files)).into();
        Ok(Self {
            info: Value::Null,
            definition,
            settled,
            unnumbered,
            timestamps,
        })
    }

    pub(super) fn redefines(&self) -> bool {
        !self.definition.is_empty()
    }

    pub(super) fn needs_row_ids(&self) -> bool {
        !self.unnumbered.is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.redefines() && !self.needs_row_ids() && self.settled.is_empty()
    }

    pub(super) fn attempt(&self, version: u64, taken: Taken) -> Result<Attempt> {
        let (mut info, mut definition) = (self.info.clone(), self.definition.clone());
        let earliest = taken.millis.map_or(0, |millis| millis.saturating_add(1));
        let millis = Utc::now().timestamp_millis().max(earliest);
        info["timestamp"] = millis.into();
        if self.timestamps != Timestamps::Off {
            info["inCommitTimestamp"] = millis.into();
        }
        if self.timestamps == Timestamps::Beginning {
            for metadata in definition
                .iter_mut()
                .filter_map(|it| it.get_mut("metaData"))
            {
                for (key, value) in FIRST_TIMESTAMP.into_iter().zip([version as i64, millis]) {
                    metadata["configuration"][key] = value.to_string().into();
                }
            }
        }
        let (mut next_row_id, mut adds) = (taken.row_id.unwrap_or(-1).checked_add(1), Vec::new());
        let exhausted = || error!(NumericValueOutOfRange, "The table has run out of row ids");
        for (add, rows) in &self.unnumbered {
            let tracking = RowTracking {
                first_row_id: next_row_id.ok_or_else(exhausted)?,
                commit_version: version as i64,
            };
            next_row_id = tracking.first_row_id.checked_add_unsigned(*rows);
            let mut add = add.clone();
            actions::track(&mut add["add"], tracking);
            adds.push(add);
        }
        if self.needs_row_ids() {
            definition.push(row_tracking_action(next_row_id.ok_or_else(exhausted)? - 1));
        }
        let head = [json!({"commitInfo": info})].into_iter();
        let head = actions::lines(head.chain(definition.iter().cloned()));
        let parts = [
            head.into(),
            self.settled.clone(),
            actions::lines(adds).into(),
        ];
        let parts = parts.into_iter().filter(|part: &Bytes| !part.is_empty());
        Ok(Attempt {
            version,
            millis,
            definition,
            text: parts.collect(),
        })
    }
}

fn is_clustered(snapshot: &Snapshot) -> bool {
    let table = snapshot.kernel().table_configuration();
    table.is_feature_supported(&TableFeature::ClusteredTable)
}
