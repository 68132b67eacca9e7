//! Writes checkpoints. The kernel chooses the actions; we write them, whole or not at all.

use std::sync::Arc;
use std::time::Duration;

use delta_kernel::checkpoint::{CheckpointWriter, LastCheckpointHintStats};
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::table_configuration::TableConfiguration;
use delta_kernel::{DeltaResult, Engine, SnapshotRef};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use sandbar_common::settings::WriteSettings;
use sandbar_common::{Result, error};
use tracing::warn;
use url::Url;

use super::{log_retention, retention, turns};
use crate::delta::commit::ensure_writable;
use crate::delta::kernel::{LOG_FOLDER, ROOT, commit_path};
use crate::delta::snapshot::Snapshot;
use crate::delta::table::{AsOf, DeltaTable};
use crate::storage::storage_error;

/// A log up to this size takes about as long to checkpoint as a commit takes.
const SMALL_LOG_BYTES: u64 = 256 << 10;
/// Bounds the memory of the encoder, and lets readers share the work.
const ROW_GROUP_ROWS: usize = 128 << 10;

/// Writes the checkpoint of `version`, and then removes the log files that have expired. For a
/// large log this returns at once, and the work goes on in the background.
pub(in crate::delta) async fn checkpoint(
    table: &Arc<DeltaTable>,
    version: i64,
    settings: &WriteSettings,
) -> Result<()> {
    let snapshot = table.snapshot(AsOf::Version(version)).await?;
    let listed = &snapshot.kernel().log_segment().listed;
    let files = listed.checkpoint_parts.iter();
    let files = files.chain(&listed.ascending_commit_files);
    let is_small = files.map(|file| file.location.size).sum::<u64>() <= SMALL_LOG_BYTES;
    let turn = turns::LOG.of(table.location());
    let turn = match is_small {
        true => turn.lock_owned().await,
        false => match turn.try_lock_owned() {
            Ok(turn) => turn,
            // Commits outrun the checkpoints, and a queue of those would only grow.
            Err(_) => return Ok(()),
        },
    };
    let settings = settings.clone();
    let work = async move {
        let _turn = turn;
        write_and_clean(&snapshot, &settings).await
    };
    if is_small {
        return work.await;
    }
    let location = table.location().clone();
    tokio::spawn(async move {
        if let Err(error) = work.await {
            warn!("Cannot checkpoint version {version} of the table at {location}: {error}");
        }
    });
    Ok(())
}

impl Snapshot {
    /// The commits between checkpoints.
    pub(in crate::delta) fn checkpoint_interval(&self, settings: &WriteSettings) -> u64 {
        let own = self.kernel().table_properties().checkpoint_interval;
        own.map_or(settings.checkpoint_interval.get() as u64, u64::from)
    }

    /// Writes this version's checkpoint, unless it has one, and removes the expired log files.
    pub async fn checkpoint(&self, settings: &WriteSettings) -> Result<()> {
        ensure_writable(self)?;
        let _turn = turns::LOG.of(self.location()).lock_owned().await;
        write_and_clean(self, settings).await
    }
}

/// Waits for the checkpoints that are being written, of one table or of all.
pub async fn finish_upkeep(table: Option<&Url>) {
    let turns = table.map_or_else(|| turns::LOG.in_use(), |table| vec![turns::LOG.of(table)]);
    for turn in turns {
        drop(turn.lock().await);
    }
}

async fn write_and_clean(snapshot: &Snapshot, settings: &WriteSettings) -> Result<()> {
    write(snapshot, settings).await?;
    log_retention::remove_expired(snapshot).await
}

async fn write(snapshot: &Snapshot, settings: &WriteSettings) -> Result<()> {
    let (log, version) = (&snapshot.table().log, snapshot.version());
    let commit = commit_path(version as u64);
    let before = log.store().head(&commit).await.map_err(storage_error)?;
    // The kernel must see that the version has been published.
    let kernel = match snapshot.table().managed {
        Some(_) => snapshot.reread().await?,
        None => Arc::clone(snapshot.kernel()),
    };
    let kernel = configured(snapshot, &kernel, settings.checkpoint_statistics)?;
    let (writer, bytes, summary) = log.run(move |engine| encode(engine, kernel)).await?;
    // In a table that was rebuilt meanwhile, this checkpoint would stand for the wrong history.
    if log.store().head(&commit).await.map_err(storage_error)? != before {
        return Ok(());
    }
    let path = Path::from_iter([LOG_FOLDER, &format!("{version:020}.checkpoint.parquet")]);
    let mode = snapshot.table().storage.commit_mode(settings).await?;
    match log.store().put_opts(&path, bytes.into(), mode.into()).await {
        Ok(_) => {}
        // Someone may be reading that one, and it holds the same table.
        Err(object_store::Error::AlreadyExists { .. }) => return Ok(()),
        Err(error) => return Err(storage_error(error)),
    }
    log.run(move |engine| writer.finalize(engine, &summary))
        .await
}

fn encode(
    engine: &dyn Engine,
    snapshot: SnapshotRef,
) -> DeltaResult<(CheckpointWriter, Vec<u8>, LastCheckpointHintStats)> {
    let writer = snapshot.create_checkpoint_writer(engine)?;
    let actions = writer.checkpoint_data(engine)?;
    let state = actions.state();
    let mut file = None;
    for batch in actions {
        let batch = ArrowEngineData::try_from_engine_data(batch?.apply_selection_vector()?)?;
        let batch = batch.record_batch();
        let file = match &mut file {
            Some(file) => file,
            None => {
                let file_writer =
                    ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), options());
                file.insert(file_writer?)
            }
        };
        file.write(batch)?;
    }
    let (Some(file), Some(state)) = (file, Arc::into_inner(state)) else {
        return Err(delta_kernel::Error::generic("it has no actions"));
    };
    let bytes = file.into_inner()?;
    let summary = LastCheckpointHintStats::from_reconciliation_state(state, bytes.len() as u64, 0)?;
    Ok((writer, bytes, summary))
}

fn options() -> ArrowWriterOptions {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
    ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_skip_arrow_metadata(true)
}

/// The kernel's snapshot, with the properties that steer a checkpoint as the kernel needs them: it
/// knows only one spelling of a period. The checkpoint's own metadata comes from the log.
fn configured(
    snapshot: &Snapshot,
    kernel: &SnapshotRef,
    may_write_structs: bool,
) -> Result<SnapshotRef> {
    let failed = |cause: &dyn std::fmt::Display| error!(Internal, "Cannot copy metadata: {cause}");
    let table = kernel.table_configuration();
    let mut metadata = serde_json::to_value(table.metadata()).map_err(|cause| failed(&cause))?;
    for property in [retention::DELETED_FILES, retention::TRANSACTIONS] {
        // Under a period that nobody can read, nothing expires.
        if let Some(period) = retention::period(snapshot, property).unwrap_or(Some(Duration::MAX)) {
            let millis = period.as_millis().min(i64::MAX as u128);
            metadata["configuration"][property] = format!("interval {millis} milliseconds").into();
        }
    }
    if !may_write_structs && kernel.table_properties().should_write_stats_as_struct() {
        metadata["configuration"]["delta.checkpoint.writeStatsAsStruct"] = "false".into();
        metadata["configuration"]["delta.checkpoint.writeStatsAsJson"] = "true".into();
    }
    let metadata = serde_json::from_value(metadata).map_err(|cause| failed(&cause))?;
    let root = Url::parse(ROOT).map_err(|cause| failed(&cause))?;
    let table =
        TableConfiguration::try_new(metadata, table.protocol().clone(), root, kernel.version());
    let table = table.map_err(|cause| failed(&cause))?;
    let copy = delta_kernel::Snapshot::try_new(kernel.log_segment().clone(), table);
    copy.map(Arc::new).map_err(|cause| failed(&cause))
}
