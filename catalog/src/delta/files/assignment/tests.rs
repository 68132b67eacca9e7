//! Seeded properties of the assignment: exact cover, balance, and little movement.

use rand::prelude::*;

use super::*;
use crate::delta::files::FileStatistics;

const MB: u64 = 1 << 20;
const TABLE: &str = "s3://bucket/t/";

fn file(name: impl ToString, size: u64, rows: u64) -> Arc<DataFile> {
    Arc::new(DataFile {
        path: name.to_string().into(),
        size,
        statistics: FileStatistics::parse(&format!(r#"{{"numRecords":{rows}}}"#)),
        ..DataFile::default()
    })
}

fn random_files(rng: &mut StdRng, count: usize) -> Vec<Arc<DataFile>> {
    let files = (0..count).map(|_| {
        let size = rng.random_range(MB..300 * MB);
        file(rng.random::<u64>(), size, size / rng.random_range(10..40))
    });
    files.collect()
}

fn workers(count: usize) -> Vec<String> {
    Vec::from_iter((0..count).map(|at| format!("http://worker-{at}:9000/")))
}

/// For each file, the bytes that each worker has of it, by the worker's name.
fn holdings(files: &[Arc<DataFile>], workers: &[String]) -> Vec<Vec<(String, u64)>> {
    let placements = Assignment::new(files, TABLE, workers).placements;
    let holdings = placements.into_iter().zip(files).map(|(placement, file)| {
        let part = |(worker, cut): (usize, Cut)| (workers[worker].clone(), cut.part_of(file.size));
        match placement {
            Placement::Whole(worker) => vec![(workers[worker].clone(), file.size)],
            Placement::Cut(cuts) => cuts.into_iter().map(part).collect(),
        }
    });
    holdings.collect()
}

/// The largest share against the mean.
fn imbalance(files: &[Arc<DataFile>], workers: &[String]) -> f64 {
    let loads = holdings(files, workers).into_iter().flatten();
    let loads = loads.into_grouping_map().sum();
    let total: u64 = loads.values().sum();
    assert_eq!(total, files.iter().map(|file| file.size).sum::<u64>());
    *loads.values().max().unwrap() as f64 * workers.len() as f64 / total as f64
}

/// The share of the files, of those in both, whose holders differ.
fn moved(before: &[Vec<(String, u64)>], after: &[Vec<(String, u64)>]) -> f64 {
    let moved = before.iter().zip(after).filter(|(old, new)| old != new);
    moved.count() as f64 / before.len().min(after.len()) as f64
}

#[test]
fn each_block_has_one_worker_whatever_the_footer_says() {
    let mut cut_files = 0;
    for seed in 0..300 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (count, workers) = (rng.random_range(1..6), workers(rng.random_range(2..9)));
        let files = random_files(rng, count);
        for placement in Assignment::new(&files, TABLE, &workers).placements {
            let Placement::Cut(cuts) = placement else {
                continue;
            };
            cut_files += 1;
            assert!(cuts.iter().map(|(worker, _)| worker).all_unique());
            assert_eq!(cuts.iter().filter(|(_, cut)| cut.is_first()).count(), 1);
            let mut bounds = vec![0];
            for at in 0..rng.random_range(1..20) {
                let rows = *[0, 1, 1000, 1 << 20, 1 << 32].choose(rng).unwrap();
                bounds.push(bounds[at] + rows);
            }
            let all = bounds[bounds.len() - 1];
            for (start, end) in bounds.into_iter().tuple_windows() {
                let holders = cuts.iter().filter(|(_, cut)| cut.holds(start..end, all));
                assert_eq!(holders.count(), 1, "seed {seed}");
            }
        }
    }
    assert!(cut_files > 100, "{cut_files}");
}

#[test]
fn shares_are_even() {
    for seed in 0..200 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let workers = workers(rng.random_range(2..13));
        let count = workers.len() * rng.random_range(8..40);
        let imbalance = imbalance(&random_files(rng, count), &workers);
        assert!(imbalance < 1.05, "seed {seed}: {imbalance}");
    }
}

#[test]
fn a_few_large_files_are_cut_at_their_likely_row_groups() {
    let one = [file("a", 1000 * MB, 12 << 20)];
    for count in [2, 3, 4, 6] {
        assert!(imbalance(&one, &workers(count)) < 1.001);
    }
    let small = [file("a", 100 * MB, 1 << 20)];
    assert!(imbalance(&small, &workers(2)) < 1.003);
    assert_eq!(holdings(&small, &workers(50))[0].len(), 8);
    let uneven = [file("a", 105 * MB, 1_260_000), file("b", 20 * MB, 240_000)];
    assert!(imbalance(&uneven, &workers(2)) < 1.003);
    let three = ["a", "b", "c"].map(|name| file(name, 100 * MB, 2 << 20));
    assert!(imbalance(&three, &workers(2)) < 1.001);
    let cut = holdings(&three, &workers(2));
    assert_eq!(cut.iter().filter(|holders| holders.len() > 1).count(), 1);
}

#[test]
fn tables_of_one_small_file_go_to_different_workers() {
    let (files, workers) = ([file("part-0.parquet", MB, 1000)], workers(4));
    let holders = (0..400).map(|table| {
        match Assignment::new(&files, &format!("s3://bucket/{table}/"), &workers).of(0) {
            Placement::Whole(worker) => *worker,
            Placement::Cut(_) => panic!("a small file is cut"),
        }
    });
    let counts = holders.counts();
    assert!((0..4).all(|worker| counts[&worker] > 60), "{counts:?}");
}

#[test]
fn changes_move_few_files() {
    for seed in 0..20 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (mut files, count) = (random_files(rng, 1000), rng.random_range(3..10));
        let all = workers(count);
        let before = holdings(&files, &all);
        let mut others = all.clone();
        others.shuffle(rng);
        assert_eq!(moved(&before, &holdings(&files, &others)), 0.0);

        // The lost worker's files have to move.
        others.pop();
        let share = moved(&before, &holdings(&files, &others));
        assert!(share < 1.0 / count as f64 + 0.15, "seed {seed}: {share}");

        files.extend(random_files(rng, 5));
        let share = moved(&before, &holdings(&files, &all));
        assert!(share < 0.1, "seed {seed}: {share}");
    }
}

#[test]
fn absurd_sizes_overflow_nothing() {
    let files = [0, u64::MAX, u64::MAX].map(|size| file(size, size, size));
    let assignment = Assignment::new(&files, TABLE, &workers(3));
    assert_eq!(assignment.placements.len(), 3);
}
