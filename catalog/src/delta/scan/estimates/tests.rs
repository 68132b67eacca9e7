use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use super::sample::RunCounts;

const ROWS: usize = 400_000;
const RUN: usize = 2_000;

/// From 8 runs, which are 4% of the rows.
fn estimate(values: &[u64]) -> f64 {
    let runs = values.chunks(RUN).skip(12).step_by(25);
    let sample: Vec<u64> = runs.flatten().copied().collect();
    RunCounts::of(&sample, &[RUN; 8], None).distinct_in_all(sample.len() as f64 / ROWS as f64)
}

#[test]
fn distinct_counts_are_near_whether_rows_are_sorted_or_shuffled() {
    for distinct in [5, 1_000, 30_000, 100_000, ROWS] {
        let mut values: Vec<_> = (0..ROWS)
            .map(|row| (row * distinct / ROWS) as u64)
            .collect();
        let sorted = estimate(&values);
        values.shuffle(&mut StdRng::seed_from_u64(1));
        for found in [sorted, estimate(&values)] {
            let ratio = found / distinct as f64;
            assert!((0.7..1.4).contains(&ratio), "{found} for {distinct}");
        }
    }
}

#[test]
fn a_frequent_value_does_not_hide_the_others() {
    let values: Vec<_> = (0..ROWS as u64).map(|row| row * (row % 2)).collect();
    let ratio = estimate(&values) / (ROWS / 2) as f64;
    assert!((0.9..1.1).contains(&ratio), "{ratio}");
}
