//! Which worker reads which file: rendezvous hashing with bounded loads.
//!
//! Each file ranks the workers by a hash of its name and theirs, and goes to the first that has
//! room. So a change of workers or files moves few others, and no query has a say. The largest
//! files choose first. One that fits nowhere is cut into pieces, which choose in the same way.
//! A piece that fits nowhere is cut where it fills the worker with the most room.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::DataFile;

/// A worker has room up to the mean load and this fraction of it.
const SLACK_DIVISOR: u64 = 400;
/// The log does not tell a file's row groups. Most writers end one at the first of these limits.
const ROW_GROUP_ROWS: u64 = 1 << 20;
const ROW_GROUP_BYTES: u64 = 128 << 20;
/// Places in a file are counted in this many equal steps through its rows.
const STEPS: u32 = 1 << 20;
const MAX_PIECES: u32 = 256;
/// Each worker with a part of a row group caches all of it, so there must be few of them.
const MIN_CUT_ROWS: u64 = ROW_GROUP_ROWS / 8;

/// One worker's pieces of a file. A block belongs to the piece in which its middle row lies,
/// so whatever the footer turns out to say, exactly one worker reads it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::delta) struct Cut(Vec<Range<u32>>);

impl Cut {
    /// It comes after the others.
    fn add(&mut self, piece: Range<u32>) {
        match self.0.last_mut() {
            Some(last) if last.end == piece.start => last.end = piece.end,
            _ => self.0.push(piece),
        }
    }

    /// Whether the block with `rows`, of the file's `all`, is in one of the pieces.
    pub(in crate::delta) fn holds(&self, rows: Range<u64>, all: u64) -> bool {
        let middle = u128::from(rows.start.midpoint(rows.end));
        let step = (middle * u128::from(STEPS) / u128::from(all.max(1))) as u32;
        let step = step.min(STEPS - 1);
        self.0.iter().any(|piece| piece.contains(&step))
    }

    /// True of one cut of each file.
    pub(in crate::delta) fn is_first(&self) -> bool {
        self.0.iter().any(|piece| piece.start == 0)
    }

    /// The pieces' part of an amount that is spread evenly over the file. The parts add up to it.
    pub(in crate::delta) fn part_of(&self, amount: u64) -> u64 {
        self.0.iter().map(|piece| part_of(amount, piece)).sum()
    }

    /// Of values that rise evenly through the file, each piece's first and the next piece's. The
    /// ends of the file have none.
    pub(in crate::delta) fn limits_in(
        &self,
        values: &RangeInclusive<i64>,
    ) -> impl Iterator<Item = (Option<i64>, Option<i64>)> {
        let (first, span) = (*values.start(), values.end().abs_diff(*values.start()));
        let at = move |step: u32| {
            let is_inside = 0 < step && step < STEPS;
            is_inside.then(|| first.wrapping_add_unsigned(part_of(span, &(0..step))))
        };
        self.0.iter().map(move |it| (at(it.start), at(it.end)))
    }

    /// Those limits as ranges of `values`.
    pub(in crate::delta) fn parts_of(
        &self,
        values: &RangeInclusive<i64>,
    ) -> impl Iterator<Item = RangeInclusive<i64>> {
        let parts = self.limits_in(values).filter_map(|(first, end)| {
            let last = end.map_or(Some(*values.end()), |end| end.checked_sub(1))?;
            Some(first.unwrap_or(*values.start())..=last)
        });
        parts.filter(|part| !part.is_empty())
    }
}

fn part_of(amount: u64, piece: &Range<u32>) -> u64 {
    let before = |step: u32| (u128::from(amount) * u128::from(step) / u128::from(STEPS)) as u64;
    before(piece.end) - before(piece.start)
}

/// Workers are known by their positions.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::delta) enum Placement {
    Whole(usize),
    Cut(Vec<(usize, Cut)>),
}

#[derive(Debug)]
pub(in crate::delta) struct Assignment {
    pub(super) workers: Vec<String>,
    /// One for each file.
    placements: Vec<Placement>,
    cut_files: Vec<u32>,
}

impl Assignment {
    /// There must be a worker. Neither their order nor that of the files matters.
    pub(super) fn new(files: &[Arc<DataFile>], location: &str, workers: &[String]) -> Self {
        // With fixed keys, a coordinator that restarts finds the workers' disk caches as they were.
        let hash = |seed: u64, text: &str| XxHash64::oneshot(seed, text.as_bytes());
        let sizes = files.iter().map(|file| file.size);
        let total = sizes.fold(0, u64::saturating_add);
        let mean = total.div_ceil(workers.len().max(1) as u64);
        let mut loads = Loads {
            names: workers.iter().map(|worker| hash(0, worker)).collect(),
            bytes: vec![0; workers.len()],
            limit: mean.saturating_add(mean / SLACK_DIVISOR),
        };
        let table = hash(0, location);
        let turns = files.iter().enumerate();
        let turns = turns.map(|(at, file)| (Reverse(file.size), hash(table, &file.path), at));
        let mut placements = vec![Placement::Whole(0); files.len()];
        for (_, name, at) in turns.sorted_unstable() {
            placements[at] = loads.place(&files[at], name);
        }
        let cut_files = (placements.iter()).positions(|it| matches!(it, Placement::Cut(_)));
        Self {
            workers: workers.to_vec(),
            cut_files: cut_files.map(|at| at as u32).collect(),
            placements,
        }
    }

    pub(in crate::delta) fn cut_files(&self) -> impl Iterator<Item = u32> {
        self.cut_files.iter().copied()
    }

    pub(in crate::delta) fn of(&self, position: u32) -> &Placement {
        &self.placements[position as usize]
    }
}

/// What each worker has been given so far.
struct Loads {
    /// The hashes of the workers' names.
    names: Vec<u64>,
    bytes: Vec<u64>,
    limit: u64,
}

impl Loads {
    /// The most that any worker has.
    fn room(&self) -> u64 {
        let lightest = self.bytes.iter().min();
        lightest.map_or(0, |load| self.limit.saturating_sub(*load))
    }

    fn place(&mut self, file: &DataFile, name: u64) -> Placement {
        if file.size <= self.room() {
            return Placement::Whole(self.give(name, file.size));
        }
        let rows = file.statistics.num_records.unwrap_or_default();
        let shortest = steps_for(MIN_CUT_ROWS, rows);
        let (mut cuts, mut left) = (
            Vec::<(usize, Cut)>::new(),
            VecDeque::from_iter(pieces(file)),
        );
        while let Some(mut piece) = left.pop_front() {
            let fitting = steps_for(self.room(), file.size).saturating_sub(1);
            let end = piece.start + fitting.max(shortest);
            if part_of(file.size, &piece) > self.room() && end < piece.end {
                left.push_front(end..piece.end);
                piece.end = end;
            }
            let name = mix(name, piece.start.into());
            let worker = self.give(name, part_of(file.size, &piece));
            match cuts.iter_mut().find(|(holder, _)| *holder == worker) {
                Some((_, cut)) => cut.add(piece),
                None => cuts.push((worker, Cut(vec![piece]))),
            }
        }
        match cuts[..] {
            [(worker, _)] => Placement::Whole(worker),
            _ => Placement::Cut(cuts),
        }
    }

    /// To the worker that ranks highest of those with room, or else of those with the least.
    fn give(&mut self, name: u64, size: u64) -> usize {
        let merit = |worker: &usize| {
            let load = self.bytes[*worker].saturating_add(size);
            let excess = load.saturating_sub(self.limit);
            (Reverse(excess), mix(name, self.names[*worker]))
        };
        let worker = (0..self.names.len()).max_by_key(merit).unwrap_or_default();
        self.bytes[worker] = self.bytes[worker].saturating_add(size);
        worker
    }
}

fn mix(seed: u64, value: u64) -> u64 {
    XxHash64::oneshot(seed, &value.to_le_bytes())
}

/// How many hold `some` of an amount that is spread evenly over a file, rounded up.
fn steps_for(some: u64, all: u64) -> u32 {
    (u128::from(STEPS) * u128::from(some)).div_ceil(all.max(some).max(1).into()) as u32
}

/// One for each row group that the file is likely to have.
fn pieces(file: &DataFile) -> impl Iterator<Item = Range<u32>> + use<> {
    let rows = file.statistics.num_records.unwrap_or_default();
    let length = steps_for(ROW_GROUP_ROWS, rows).min(steps_for(ROW_GROUP_BYTES, file.size));
    let length = length.max(STEPS / MAX_PIECES);
    let starts = (0..STEPS).step_by(length as usize);
    starts.map(move |start| start..STEPS.min(start + length))
}
