//! Which commits and checkpoints a log holds, and so which versions can be rebuilt from it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use delta_kernel::path::{LogPathFileType, ParsedLogPath};
use itertools::Itertools;
use sandbar_common::{Error, Result, error};
use url::Url;

use crate::delta::kernel::{LOG_FOLDER, ROOT};
use crate::delta::table::TableAccess;
use crate::storage::storage_error;

/// A message names no more ranges of versions than this.
const MAX_NAMED_RANGES: usize = 5;

#[derive(Debug, Default)]
pub(in crate::delta) struct LogListing {
    pub(in crate::delta) commits: BTreeSet<u64>,
    /// Only the complete ones.
    checkpoints: BTreeSet<u64>,
    /// The first missing part of each other checkpoint, and how many parts it should have.
    incomplete: BTreeMap<u64, (u32, u32)>,
}

impl LogListing {
    pub(in crate::delta) async fn read(table: &TableAccess) -> Result<Self> {
        let folder = LOG_FOLDER.into();
        let found = table.log.store().list_with_delimiter(Some(&folder)).await;
        let files = found.map_err(storage_error)?.objects;
        let files = files.iter().filter_map(|file| {
            let url = Url::parse(&format!("{ROOT}{}", file.location)).ok()?;
            ParsedLogPath::try_from(url).ok()?
        });
        let mut listing = Self::default();
        let mut parts: BTreeMap<_, BTreeSet<u32>> = BTreeMap::new();
        for file in files {
            match file.file_type {
                LogPathFileType::Commit => listing.commits.insert(file.version),
                LogPathFileType::MultiPartCheckpoint {
                    part_num,
                    num_parts,
                } => parts
                    .entry((file.version, num_parts))
                    .or_default()
                    .insert(part_num),
                _ => file.is_checkpoint() && listing.checkpoints.insert(file.version),
            };
        }
        for ((version, count), present) in parts {
            match (1..=count).find(|part| !present.contains(part)) {
                Some(missing) => listing.incomplete.extend([(version, (missing, count))]),
                None => listing.checkpoints.extend([version]),
            }
        }
        Ok(listing)
    }

    /// The versions up to `latest` that can be rebuilt: each range starts at version 0 or at a
    /// checkpoint, and goes on for as long as commits follow.
    pub(super) fn readable(&self, latest: u64) -> Vec<RangeInclusive<u64>> {
        let mut ranges: Vec<RangeInclusive<u64>> = Vec::new();
        for &version in self
            .commits
            .union(&self.checkpoints)
            .take_while(|v| **v <= latest)
        {
            match ranges.last_mut() {
                Some(last) if *last.end() + 1 == version => *last = *last.start()..=version,
                _ if version == 0 || self.checkpoints.contains(&version) => {
                    ranges.push(version..=version);
                }
                _ => {}
            }
        }
        ranges
    }

    /// The first of the commits that lead up to `last` without a gap; `last + 1` if that is gone.
    pub(in crate::delta) fn first_commit_leading_to(&self, last: u64) -> u64 {
        let unbroken = self.commits.range(..=last).rev().zip((0..=last).rev());
        last + 1
            - unbroken
                .take_while(|(found, wanted)| *found == wanted)
                .count() as u64
    }

    /// Which files are lacking to rebuild `version`, if any are.
    fn describe_missing(&self, version: u64) -> Option<String> {
        let checkpoint = self.checkpoints.range(..=version).next_back();
        let (mut gaps, mut next) = (Vec::new(), checkpoint.map_or(0, |at| at.saturating_add(1)));
        let present = self.commits.range(next..).take_while(|at| **at <= version);
        for &commit in present.chain([&version.saturating_add(1)]) {
            if commit > next {
                gaps.push(next..=commit - 1);
            }
            next = commit.saturating_add(1);
        }
        let commits = match &gaps[..] {
            [] => return None,
            [one] if one.start() == one.end() => format!("version {} is missing", one.start()),
            _ => format!("versions {} are missing", describe_versions(&gaps)),
        };
        let stand_in = self
            .incomplete
            .range(*gaps.first()?.start()..=version)
            .next_back();
        Some(match stand_in {
            Some((at, (part, count))) => {
                format!(
                    "{commits}, and the checkpoint of version {at} lacks part {part} of {count}"
                )
            }
            None => commits,
        })
    }
}

/// As in `0 to 4, 10 to 12`.
pub(super) fn describe_versions(ranges: &[RangeInclusive<u64>]) -> String {
    let skipped = ranges.len().saturating_sub(MAX_NAMED_RANGES);
    let named = ranges[skipped..].iter();
    let named = named
        .map(|range| format!("{} to {}", range.start(), range.end()))
        .join(", ");
    match (ranges.len(), skipped) {
        (0, _) => "none".to_owned(),
        (_, 0) => named,
        _ => format!("{named} and earlier ones"),
    }
}

/// Why the kernel could not build `version`, or the latest one. Where no file is lacking, the
/// kernel's own `error` says it: a log without a protocol or metadata, or a damaged file.
pub(in crate::delta) async fn explain_unreadable_log(
    table: &TableAccess,
    version: Option<u64>,
    error: Error,
) -> Error {
    let Ok(listing) = LogListing::read(table).await else {
        return error;
    };
    let location = table.storage.root();
    let newest = listing.commits.last().max(listing.checkpoints.last());
    let Some(&newest) = newest.or(listing.incomplete.keys().next_back()) else {
        return error!(
            InvalidTable,
            "There is no Delta log at {location}: its {LOG_FOLDER} folder is missing or has no commits"
        );
    };
    match listing.describe_missing(version.unwrap_or(newest)) {
        Some(cause) => error!(
            InvalidTable,
            "The log of the table at {location} has a gap: {cause}"
        ),
        None => error,
    }
}
