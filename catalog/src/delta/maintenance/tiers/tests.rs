use rand::prelude::*;

use super::*;
use crate::delta::files::FileStatistics;

const TARGET: u64 = 1 << 20;
const FOOTER: u64 = 400;
const ROW: u64 = 10;

/// One partition's files, and how many rows have been rewritten.
struct Partition<'a> {
    tiers: Tiers<'a>,
    files: Files,
    clock: i64,
    rewritten: u64,
}

impl<'a> Partition<'a> {
    fn new(cubes: Option<&'a Cubes>) -> Self {
        Self {
            tiers: Tiers::new(TARGET, cubes),
            files: Files::new(),
            clock: 0,
            rewritten: 0,
        }
    }

    fn file(&mut self, rows: u64) -> Arc<DataFile> {
        self.clock += 1;
        Arc::new(DataFile {
            path: self.clock.to_string().into(),
            size: FOOTER + rows * ROW,
            modified_millis: self.clock,
            statistics: FileStatistics::parse(&format!(r#"{{"numRecords":{rows}}}"#)),
            ..DataFile::default()
        })
    }

    fn append(&mut self, rows: u64) {
        let file = self.file(rows);
        self.files.push(file);
    }

    fn maintain(&mut self, is_quiet: bool) {
        for _ in 0..100 {
            let groups = self.tiers.groups(&self.files, is_quiet);
            let (groups, _) = self.tiers.first_commit(groups);
            if groups.is_empty() {
                return;
            }
            for group in groups {
                let is_kept = |file: &Arc<DataFile>| group.iter().all(|it| it.path != file.path);
                self.files.retain(is_kept);
                let mut rows = Totals::of(&group).rows;
                self.rewritten += rows;
                let mut added = Files::new();
                while rows > 0 {
                    let taken = rows.min(TARGET / ROW);
                    added.push(self.file(taken));
                    rows -= taken;
                }
                self.files.extend(match self.tiers.cubes {
                    Some(cubes) => cubes.mark(added),
                    None => added,
                });
            }
        }
        panic!("maintenance does not come to an end");
    }
}

#[test]
fn a_trickle_of_appends_is_rewritten_once_for_each_tier_and_leaves_few_files() {
    let cubes = Cubes::new(&["a".to_owned()]);
    for seed in 0..16 {
        let mut random = StdRng::seed_from_u64(seed);
        let (is_quiet, is_clustered) = (seed & 1 == 1, seed & 2 == 2);
        let most_rows = [1, 10, 300, 20_000][seed as usize / 4];
        let mut partition = Partition::new(is_clustered.then_some(&cubes));
        for _ in 0..300 {
            partition.append(random.random_range(1..=most_rows));
            partition.maintain(is_quiet);
        }
        let rows = Totals::of(&partition.files).rows;
        let growth = if is_quiet { QUIET_GROWTH } else { GROWTH };
        // One more for the first clustering, and one for the last merge.
        let tiers = u64::from(300_u64.ilog(growth)) + 2;
        assert!(partition.rewritten <= rows * tiers, "seed {seed}");
        let full_files = rows * ROW / (TARGET / SMALL_PART);
        let files = partition.files.len() as u64;
        assert!(files <= full_files + tiers * growth, "seed {seed}: {files}");
    }
}

#[test]
fn a_few_files_wait_until_their_partition_is_quiet() {
    let mut partition = Partition::new(None);
    (0..7).for_each(|_| partition.append(5));
    partition.maintain(false);
    assert_eq!(partition.files.len(), 7);
    partition.maintain(true);
    assert_eq!(partition.files.len(), 1);
}

#[test]
fn a_backlog_is_taken_in_commits_of_the_target_size() {
    let mut partition = Partition::new(None);
    (0..100).for_each(|_| partition.append(5_000));
    let groups = partition.tiers.groups(&partition.files, false);
    let (groups, has_more) = partition.tiers.first_commit(groups);
    assert!(has_more && (TARGET / 2..=TARGET).contains(&bytes_of(&groups.concat())));
    partition.maintain(false);
    assert_eq!((partition.files.len(), partition.rewritten), (5, 500_000));
}
