//! Which files background maintenance rewrites next.
//!
//! Small files are merged only if that makes the largest of them several times larger. They so
//! grow in tiers, and a row is rewritten once for each tier, however many appends follow it.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use sandbar_common::Result;
use sandbar_common::settings::WriteSettings;

use super::cubes::Cubes;
use super::optimize::{Files, Rewrite, by_partition, chosen_files, is_sparse, pack};
use super::zorder::ZOrder;
use super::{bytes_of, retention};
use crate::delta::files::{DataFile, Totals};
use crate::delta::{Operation, Snapshot, Transaction};

/// As in Spark's auto compaction. Files of this size keep a commit short.
const FILE_BYTES: u64 = 128 << 20;
const FILES_PER_CUBE: u64 = 4;
/// What is under this part of its target size is small.
const SMALL_PART: u64 = 4;
/// The least growth in rows that is worth a merge, in a partition that is still being written.
const GROWTH: u64 = 8;
const QUIET_GROWTH: u64 = 2;
const MOST_FILES_PER_STEP: usize = 5_000;

/// What there is to rewrite in a table.
pub enum Step {
    Now {
        rewrite: Box<Rewrite>,
        /// Whether there is more than fits in this one commit.
        has_more: bool,
    },
    /// Something, once the writes have ceased.
    Later,
    Nothing,
}

impl Step {
    /// `transaction` is a new one on `snapshot`. A partition is quiet if it has had no new file
    /// for `quiet_after`. Files that are newer than `least_age` are left alone.
    pub async fn next(
        transaction: Transaction,
        snapshot: Arc<Snapshot>,
        quiet_after: Duration,
        least_age: Option<Duration>,
    ) -> Result<Self> {
        snapshot.ensure_unmanaged("rewrite the files of")?;
        let target_size = target_size(&snapshot, &transaction.author().settings);
        let clustering = snapshot.clustering_columns().await?;
        let names = Vec::from_iter(clustering.iter().map(|path| path.join(".")));
        let cubes = (!names.is_empty()).then(|| Cubes::new(&names));
        let tiers = Tiers::new(target_size, cubes.as_ref());

        let partitions = Vec::from_iter(by_partition(chosen_files(&snapshot, None).await?));
        let quiet_since = retention::start_of(quiet_after) / 1000;
        let newest = least_age.map_or(i64::MAX, |age| retention::start_of(age) / 1000);
        let groups = partitions.iter().flat_map(|files| {
            let is_quiet = files.iter().all(|it| it.modified_millis <= quiet_since);
            let settled = files.iter().filter(|it| it.modified_millis <= newest);
            tiers.groups(&settled.cloned().collect(), is_quiet)
        });
        let (groups, has_more) = tiers.first_commit(groups.collect());
        if groups.is_empty() {
            let is_left = |files: &Files| !tiers.groups(files, true).is_empty();
            return Ok(match partitions.iter().any(is_left) {
                true => Self::Later,
                false => Self::Nothing,
            });
        }
        let operation = Operation::new("OPTIMIZE")
            .with("auto", true)
            .with_json("predicate", &[""; 0]);
        let (operation, order) = match cubes {
            Some(_) => (
                operation.with_json("clusterBy", &names),
                Some(ZOrder::new(&snapshot, &clustering)?),
            ),
            None => (operation.with_json("zOrderBy", &[""; 0]), None),
        };
        let rewrite = Box::new(Rewrite {
            transaction,
            snapshot,
            operation,
            order,
            cubes,
            target_size,
            groups,
        });
        Ok(Self::Now { rewrite, has_more })
    }
}

fn target_size(snapshot: &Snapshot, settings: &WriteSettings) -> u64 {
    let own = snapshot.kernel().table_properties().target_file_size;
    own.map_or(settings.target_file_size.0.min(FILE_BYTES), u64::from)
}

/// The size under which a file of this table is small.
pub(super) fn small_size(snapshot: &Snapshot, settings: &WriteSettings) -> u64 {
    target_size(snapshot, settings) / SMALL_PART
}

struct Tiers<'a> {
    /// The size of a merged file, or in a clustered table of a cube.
    limit: u64,
    cubes: Option<&'a Cubes>,
}

impl<'a> Tiers<'a> {
    fn new(target_size: u64, cubes: Option<&'a Cubes>) -> Self {
        let files = cubes.map_or(1, |_| FILES_PER_CUBE);
        let limit = target_size.saturating_mul(files);
        Self { limit, cubes }
    }

    /// The files of one partition that are rewritten together.
    fn groups(&self, files: &Files, is_quiet: bool) -> Vec<Files> {
        let (loose, cubes) = match self.cubes {
            Some(cubes) => cubes.sort_out(files.clone()),
            None => (files.clone(), Vec::new()),
        };
        let is_small = |files: &Files| bytes_of(files) < self.limit / SMALL_PART;
        // Worth a rewrite with nothing to merge. Its new file is not, so this ends.
        let is_due = |file: &Arc<DataFile>| {
            let is_unclustered = self.cubes.is_some() && !Cubes::holds(file);
            is_sparse(file) || is_unclustered && (is_quiet || file.size >= self.limit / SMALL_PART)
        };
        let pieces = loose.into_iter().map(|file| vec![file]).chain(cubes);
        let (mut small, mut others): (Vec<Files>, Vec<Files>) = pieces.partition(is_small);
        small.sort_by_cached_key(|piece| Totals::of(piece).rows);
        let growth = if is_quiet { QUIET_GROWTH } else { GROWTH };
        others.extend(small.split_off(self.worth_merging(&small, growth)));

        let due = others.into_iter().flatten().filter(is_due);
        let mut chosen = Files::from_iter(small.into_iter().flatten().chain(due));
        // Rows that came in order stay so.
        chosen.sort_by_key(|file| file.modified_millis);
        let mut groups = pack(chosen.into_iter(), self.limit);
        groups.retain(|group| group.len() > 1 || group.iter().any(is_due));
        groups
    }

    /// How many of the first `pieces`, which ascend by rows, are merged.
    fn worth_merging(&self, pieces: &[Files], growth: u64) -> usize {
        let (mut rows, mut bytes, mut count) = (0_u64, 0_u64, 0);
        for (position, piece) in pieces.iter().enumerate() {
            let largest = Totals::of(piece);
            rows = rows.saturating_add(largest.rows);
            bytes = bytes.saturating_add(largest.bytes);
            if position > 0 && (rows / growth >= largest.rows || bytes >= self.limit / 2) {
                count = position + 1;
            }
        }
        count
    }

    /// The first of `groups` that make a small commit, and whether any file is left.
    fn first_commit(&self, groups: Vec<Files>) -> (Vec<Files>, bool) {
        let all: usize = groups.iter().map(Vec::len).sum();
        let (mut taken, mut files, mut bytes) = (Vec::new(), 0, 0_u64);
        for mut group in groups {
            group.truncate(MOST_FILES_PER_STEP);
            bytes = bytes.saturating_add(bytes_of(&group));
            let fits = bytes <= self.limit && files + group.len() <= MOST_FILES_PER_STEP;
            if !fits && !taken.is_empty() {
                break;
            }
            files += group.len();
            taken.push(group);
        }
        (taken, files < all)
    }
}
