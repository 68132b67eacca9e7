//! Reads one commit file. Each reader gives `None` if the file is not there, as after log cleanup.

use std::collections::HashMap;

use delta_kernel::actions::Protocol;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use futures::TryStreamExt;
use object_store::{GetResult, ObjectStoreExt};
use sandbar_common::{Result, error};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::delta::files::{DataFile, FileStatistics};
use crate::delta::kernel::commit_path;
use crate::delta::managed_log::staged_path;
use crate::delta::table::TableAccess;
use crate::storage::storage_error;

pub(in crate::delta) const CONCURRENT_COMMITS: usize = 32;

/// What a writer says of its commit.
#[derive(Debug)]
pub(in crate::delta) struct CommitInfo {
    /// The `commitInfo` action. By the protocol it may be any JSON, or absent.
    pub(in crate::delta) fields: Value,
    /// The commit's time in microseconds. As in Trino, the writer's own word comes before the
    /// file's time, which changes when a table is copied.
    pub(in crate::delta) time: i64,
    pub(in crate::delta) modified_millis: i64,
}

impl CommitInfo {
    /// Reads no further than the `commitInfo` action, which most writers put first.
    pub(in crate::delta) async fn read(table: &TableAccess, version: u64) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Action {
            commit_info: Option<Value>,
        }
        let find = |lines: &[u8]| {
            let actions = parse::<Action>(table, version, lines);
            let mut found = actions.filter_map(|it| it.map(|it| it.commit_info).transpose());
            found.next().transpose()
        };
        let Some(file) = open(table, version).await? else {
            return Ok(None);
        };
        let modified_millis = file.meta.last_modified.timestamp_millis();
        let (mut chunks, mut unread) = (file.into_stream(), Vec::new());
        let fields = loop {
            let Some(chunk) = chunks.try_next().await.map_err(storage_error)? else {
                break find(&unread)?;
            };
            let start = unread.len();
            unread.extend_from_slice(&chunk);
            if let Some(newline) = chunk.iter().rposition(|byte| *byte == b'\n') {
                if let found @ Some(_) = find(&unread[..start + newline])? {
                    break found;
                }
                unread.drain(..start + newline);
            }
        };
        Ok(Some(Self::new(fields, modified_millis)))
    }

    fn new(fields: Option<Value>, modified_millis: i64) -> Self {
        let fields = fields.unwrap_or_default();
        let stated = |name: &str| fields[name].as_i64();
        let millis = stated("inCommitTimestamp").or_else(|| stated("timestamp"));
        Self {
            time: millis.unwrap_or(modified_millis).saturating_mul(1000),
            modified_millis,
            fields,
        }
    }
}

/// The actions of a commit that bear on the table's rows.
#[derive(Debug)]
pub(in crate::delta) struct Commit {
    pub(in crate::delta) version: u64,
    pub(in crate::delta) info: CommitInfo,
    pub(in crate::delta) protocol: Option<Protocol>,
    pub(in crate::delta) metadata: Option<MetadataAction>,
    /// The `domainMetadata` actions.
    pub(in crate::delta) domains: Vec<Value>,
    pub(in crate::delta) app_versions: Vec<AppVersionAction>,
    pub(in crate::delta) adds: Vec<FileAction>,
    pub(in crate::delta) removes: Vec<FileAction>,
    pub(in crate::delta) change_files: Vec<FileAction>,
}

impl Commit {
    pub(in crate::delta) async fn read(table: &TableAccess, version: u64) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Action {
            commit_info: Option<Value>,
            protocol: Option<Protocol>,
            meta_data: Option<MetadataAction>,
            domain_metadata: Option<Value>,
            txn: Option<AppVersionAction>,
            add: Option<FileAction>,
            remove: Option<FileAction>,
            cdc: Option<FileAction>,
        }
        let Some(file) = open(table, version).await? else {
            return Ok(None);
        };
        let modified_millis = file.meta.last_modified.timestamp_millis();
        let lines = file.bytes().await.map_err(storage_error)?;
        let (mut info, mut protocol, mut metadata) = (None, None, None);
        let (mut adds, mut removes, mut change_files) = (Vec::new(), Vec::new(), Vec::new());
        let (mut domains, mut app_versions) = (Vec::new(), Vec::new());
        for action in parse::<Action>(table, version, &lines) {
            let action = action?;
            info = info.or(action.commit_info);
            protocol = action.protocol.or(protocol);
            metadata = action.meta_data.or(metadata);
            domains.extend(action.domain_metadata);
            app_versions.extend(action.txn);
            adds.extend(action.add);
            removes.extend(action.remove);
            change_files.extend(action.cdc);
        }
        Ok(Some(Self {
            version,
            info: CommitInfo::new(info, modified_millis),
            protocol,
            metadata,
            domains,
            app_versions,
            adds,
            removes,
            change_files,
        }))
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::delta) struct MetadataAction {
    pub(in crate::delta) schema_string: String,
    pub(in crate::delta) partition_columns: Vec<String>,
    pub(in crate::delta) configuration: Option<HashMap<String, Option<String>>>,
}

/// A `txn` action.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::delta) struct AppVersionAction {
    pub(in crate::delta) app_id: String,
    pub(in crate::delta) version: i64,
    pub(in crate::delta) last_updated: Option<i64>,
}

/// An `add`, `remove` or `cdc` action.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::delta) struct FileAction {
    pub(in crate::delta) path: String,
    pub(in crate::delta) data_change: Option<bool>,
    /// A `remove` may leave out this and the partition values.
    pub(in crate::delta) size: Option<u64>,
    pub(in crate::delta) partition_values: Option<HashMap<String, Option<String>>>,
    modification_time: Option<i64>,
    stats: Option<String>,
    #[serde(default, deserialize_with = "deletion_vector")]
    pub(in crate::delta) deletion_vector: Option<Box<DeletionVectorDescriptor>>,
}

impl FileAction {
    /// Only an `add` tells when its file was written. For the others the commit's time does as
    /// well, to keep the caches from taking the file for an earlier one of the same name.
    pub(in crate::delta) fn to_file(&self, commit: &CommitInfo) -> DataFile {
        let values = self.partition_values.iter().flatten();
        let values = values.filter_map(|(name, value)| Some((name.clone(), value.clone()?)));
        let statistics = self.stats.as_deref().map(FileStatistics::parse);
        DataFile {
            path: self.path.as_str().into(),
            size: self.size.unwrap_or_default(),
            modified_millis: self.modification_time.unwrap_or(commit.time / 1000),
            partition_values: values.collect(),
            statistics: statistics.unwrap_or_default(),
            deleted: self.deletion_vector.clone(),
            ..DataFile::default()
        }
    }
}

fn deletion_vector<'de, D: Deserializer<'de>>(
    json: D,
) -> Result<Option<Box<DeletionVectorDescriptor>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Logged {
        storage_type: String,
        path_or_inline_dv: String,
        offset: Option<i32>,
        size_in_bytes: i32,
        cardinality: i64,
    }
    let Some(logged) = Option::<Logged>::deserialize(json)? else {
        return Ok(None);
    };
    let kind = &logged.storage_type;
    let unknown = |_| D::Error::custom(format!("unknown deletion vector storage type '{kind}'"));
    Ok(Some(Box::new(DeletionVectorDescriptor {
        storage_type: kind.parse().map_err(unknown)?,
        path_or_inline_dv: logged.path_or_inline_dv,
        offset: logged.offset,
        size_in_bytes: logged.size_in_bytes,
        cardinality: logged.cardinality,
    })))
}

/// All of a commit's actions, as they are written, in a JSON array.
pub(in crate::delta) async fn read_actions_as_json(
    table: &TableAccess,
    version: u64,
) -> Result<Option<String>> {
    let Some(file) = open(table, version).await? else {
        return Ok(None);
    };
    let lines = file.bytes().await.map_err(storage_error)?;
    let actions = parse::<&RawValue>(table, version, &lines).map(|it| it.map(RawValue::get));
    let actions = actions.collect::<Result<Vec<_>>>()?;
    Ok(Some(format!("[{}]", actions.join(","))))
}

/// A managing catalog has the last word: on which file is a commit, and on where the log ends.
async fn open(table: &TableAccess, version: u64) -> Result<Option<GetResult>> {
    let mut staged = None;
    if let Some(ratified) = table.ratified() {
        if version > ratified.latest_version {
            return Ok(None);
        }
        let commit = ratified.commits.iter().find(|it| it.version == version);
        staged = commit.map(|commit| staged_path(&commit.file_name));
    }
    for path in staged.into_iter().chain([commit_path(version)]) {
        match table.log.store().get(&path).await {
            Ok(file) => return Ok(Some(file)),
            Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => return Err(storage_error(error)),
        }
    }
    Ok(None)
}

fn parse<'a, T: Deserialize<'a>>(
    table: &TableAccess,
    version: u64,
    lines: &'a [u8],
) -> impl Iterator<Item = Result<T>> {
    let location = table.storage.root();
    let damaged = move |cause| {
        error!(
            InvalidTable,
            "Commit {version} of the table at {location} is damaged: {cause}"
        )
    };
    let actions = serde_json::Deserializer::from_slice(lines).into_iter();
    actions.map(move |action| action.map_err(damaged))
}
