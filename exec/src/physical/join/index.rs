//! Finds the build rows that have a key. All cores fill one index, without locks.
//!
//! Rows are numbered from 1 here, and 0 stands for none. The rows of one key form a chain.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use datafusion::common::{Result, internal_err};
use datafusion::execution::memory_pool::MemoryReservation;
use sandbar_columnar::{Bitmap, vectorized};

use crate::physical::keys::{
    KeyColumn, KeySlice, MAX_RESEEDS, Probe, Seed, bounds, hash_rows, prefetch, slot_count,
};
use crate::physical::parallel::each_range;

/// A bitmap is sized for at most so many more members than it has.
pub(super) const MAX_PRETENDED_MEMBERS: usize = 1 << 19;

/// The build side's keys, and how they are to be indexed.
pub(super) struct BuildKeys {
    pub(super) columns: Vec<KeyColumn>,
    pub(super) rows: usize,
    /// A bitmap may be as large as for so many members, which are at least the rows.
    pub(super) worth: usize,
    pub(super) nulls_are_equal: bool,
    /// Otherwise it is enough to know whether a key is there.
    pub(super) needs_rows: bool,
}

pub(super) struct Index {
    keys: Arc<BuildKeys>,
    lookup: Lookup,
    /// The row after each in its chain. Empty if no key repeats, or if nobody follows chains.
    next: Box<[AtomicU32]>,
    has_repeats: AtomicBool,
}

enum Lookup {
    /// One integer key from a range that is not too sparse. Its rank in the bitmap is a perfect hash.
    Ranked {
        members: Arc<Bitmap>,
        /// How many members come before each word.
        ranks: Vec<u32>,
        first_rows: Box<[AtomicU32]>,
    },
    Hashed {
        seed: Seed,
        slots: Box<[AtomicU64]>,
    },
}

fn zeros<T: Default>(len: usize, memory: &MemoryReservation) -> Result<Box<[T]>> {
    memory.try_grow(len * size_of::<T>())?;
    Ok((0..len).map(|_| T::default()).collect())
}

impl BuildKeys {
    fn slices(&self, rows: &Range<usize>) -> Vec<KeySlice<'_>> {
        self.columns
            .iter()
            .map(|column| column.as_slice().range(rows.clone()))
            .collect()
    }

    /// Which of `len` rows can match nothing because of a NULL, if any.
    fn unmatchable(&self, keys: &[KeySlice], len: usize) -> Option<Vec<bool>> {
        let mut nullable = keys.iter().filter_map(|key| key.nulls).peekable();
        nullable.peek().filter(|_| !self.nulls_are_equal)?;
        let mut any = vec![false; len];
        for nulls in nullable {
            any.iter_mut()
                .zip(nulls)
                .for_each(|(any, is_null)| *any |= is_null);
        }
        Some(any)
    }
}

/// The values of an integer key as a bitmap, unless it would be too sparse for `members` of them.
pub(super) async fn bitmap_of(
    keys: &Arc<BuildKeys>,
    column: usize,
    members: usize,
    cores: usize,
    memory: &MemoryReservation,
) -> Result<Option<Bitmap>> {
    let key = keys.columns[column].as_slice();
    let Some((min, max)) = key.integers().map(|values| bounds(values, key.nulls)) else {
        return Ok(None);
    };
    let Some(words) = Bitmap::words_for(min, max, members).filter(|_| min <= max) else {
        return Ok(None);
    };
    let words: Arc<Box<[AtomicU64]>> = Arc::new(zeros(words, memory)?);
    let (shared, filling) = (Arc::clone(keys), Arc::clone(&words));
    each_range(keys.rows, cores, move |rows| {
        let key = shared.columns[column].as_slice().range(rows);
        let set = |word: usize, bits: u64| {
            if filling[word].load(Relaxed) & bits != bits {
                filling[word].fetch_or(bits, Relaxed);
            }
        };
        // Neighbouring rows often share a word, and then one atomic operation serves them all.
        let (mut word, mut bits) = (0, 0);
        let values = key.integers().unwrap_or_default().iter().enumerate();
        for (_, value) in values.filter(|(row, _)| !key.is_null(*row)) {
            let bit = value.abs_diff(min) as usize;
            if bit / 64 != word {
                set(word, bits);
                (word, bits) = (bit / 64, 0);
            }
            bits |= 1 << (bit % 64);
        }
        set(word, bits);
        Ok(())
    })
    .await?;
    // Once the tasks have let go, this needs no copy.
    let words = match Arc::try_unwrap(words) {
        Ok(words) => Vec::from(words)
            .into_iter()
            .map(AtomicU64::into_inner)
            .collect(),
        Err(words) => words.iter().map(|word| word.load(Relaxed)).collect(),
    };
    Ok(Some(Bitmap::from_words(min, max, words)))
}

impl Index {
    pub(super) async fn build(
        keys: Arc<BuildKeys>,
        cores: usize,
        memory: &MemoryReservation,
    ) -> Result<Arc<Self>> {
        if let [key] = &keys.columns[..]
            && (key.as_slice().nulls.is_none() || !keys.nulls_are_equal)
            && let Some(members) = bitmap_of(&keys, 0, keys.worth, cores, memory).await?
        {
            return Self::ranked(keys, members, cores, memory).await;
        }
        for _ in 0..MAX_RESEEDS {
            let reserved = memory.size();
            if let Some(index) = Self::hashed(Arc::clone(&keys), cores, memory).await? {
                return Ok(index);
            }
            memory.resize(reserved);
        }
        internal_err!("No seed tells the keys of a join apart")
    }

    async fn ranked(
        keys: Arc<BuildKeys>,
        members: Bitmap,
        cores: usize,
        memory: &MemoryReservation,
    ) -> Result<Arc<Self>> {
        let (mut ranks, mut distinct) = (Vec::new(), 0);
        if keys.needs_rows {
            memory.try_grow(members.words().len() * 4)?;
            ranks = vec![0; members.words().len()];
            vectorized(
                #[inline(always)]
                || {
                    for (rank, word) in ranks.iter_mut().zip(members.words()) {
                        *rank = distinct;
                        distinct += word.count_ones();
                    }
                },
            );
        }
        let nulls = keys.columns[0].as_slice().nulls.unwrap_or_default();
        let indexed = keys.rows - nulls.iter().filter(|is_null| **is_null).count();
        let has_repeats = keys.needs_rows && indexed > distinct as usize;
        let index = Arc::new(Self {
            lookup: Lookup::Ranked {
                members: Arc::new(members),
                ranks,
                // A value that is no member may have the rank after the last.
                first_rows: zeros(distinct as usize + 1, memory)?,
            },
            next: zeros(if has_repeats { keys.rows } else { 0 }, memory)?,
            has_repeats: has_repeats.into(),
            keys,
        });
        if index.keys.needs_rows {
            index.insert_all(cores).await?;
        }
        Ok(index)
    }

    /// `None` if different keys got into one chain.
    async fn hashed(
        keys: Arc<BuildKeys>,
        cores: usize,
        memory: &MemoryReservation,
    ) -> Result<Option<Arc<Self>>> {
        let index = Arc::new(Self {
            lookup: Lookup::Hashed {
                seed: Seed::random(),
                slots: zeros(slot_count(keys.rows), memory)?,
            },
            next: zeros(keys.rows, memory)?,
            has_repeats: false.into(),
            keys,
        });
        index.insert_all(cores).await?;
        let is_mixed = Arc::new(AtomicBool::new(false));
        if index.has_repeats() {
            let (shared, is_mixed) = (Arc::clone(&index), Arc::clone(&is_mixed));
            each_range(index.keys.rows, cores, move |rows| {
                for key in KeyColumn::slices(&shared.keys.columns) {
                    let links = rows
                        .clone()
                        .map(|row| (row, shared.next[row].load(Relaxed)));
                    let links =
                        links.filter_map(|(row, next)| Some((row, next.checked_sub(1)? as usize)));
                    key.find_unequal(&key, links, |_| is_mixed.store(true, Relaxed));
                }
                Ok(())
            })
            .await?;
        }
        Ok((!is_mixed.load(Relaxed)).then_some(index))
    }

    async fn insert_all(self: &Arc<Self>, cores: usize) -> Result<()> {
        let index = Arc::clone(self);
        each_range(self.keys.rows, cores, move |rows| {
            index.insert(rows);
            Ok(())
        })
        .await
    }

    fn insert(&self, rows: Range<usize>) {
        let keys = self.keys.slices(&rows);
        let skipped = self.keys.unmatchable(&keys, rows.len());
        let wanted =
            (0..rows.len()).filter(|at| skipped.as_ref().is_none_or(|skipped| !skipped[*at]));
        let number = |at: usize| (rows.start + at + 1) as u32;
        match &self.lookup {
            Lookup::Ranked {
                members,
                ranks,
                first_rows,
            } => vectorized(
                #[inline(always)]
                || {
                    let values = keys[0].integers().unwrap_or_default();
                    for at in wanted {
                        let first = &first_rows[rank(members, ranks, values[at]).0];
                        match self.next.get(rows.start + at) {
                            Some(next) => next.store(first.swap(number(at), Relaxed), Relaxed),
                            None => first.store(number(at), Relaxed),
                        }
                    }
                },
            ),
            Lookup::Hashed { seed, slots } => {
                let (mut hashes, mut has_repeats) = (Vec::new(), false);
                hash_rows(&keys, rows.len(), *seed, &mut hashes);
                for at in wanted {
                    prefetch(slots, &hashes, at);
                    let mut probe = Probe::new(hashes[at], slots.len());
                    let before = loop {
                        let claim = |entry| probe.ends_at(entry).then(|| probe.entry(number(at)));
                        match slots[probe.at].fetch_update(Relaxed, Relaxed, claim) {
                            Ok(entry) => break entry as u32,
                            Err(_) => probe.advance(),
                        }
                    };
                    self.next[rows.start + at].store(before, Relaxed);
                    has_repeats |= before != 0;
                }
                self.has_repeats.fetch_or(has_repeats, Relaxed);
            }
        }
    }

    pub(super) fn has_repeats(&self) -> bool {
        self.has_repeats.load(Relaxed)
    }

    /// The values of the only key, if the index has them as a bitmap.
    pub(super) fn members(&self) -> Option<&Arc<Bitmap>> {
        match &self.lookup {
            Lookup::Ranked { members, .. } => Some(members),
            Lookup::Hashed { .. } => None,
        }
    }

    #[inline(always)]
    pub(super) fn after(&self, row: u32) -> u32 {
        self.next
            .get(row as usize - 1)
            .map_or(0, |next| next.load(Relaxed))
    }

    /// The start of the chain for each of `len` probe rows. Without `needs_rows`, only whether it
    /// is 0 means anything.
    pub(super) fn first_matches(&self, keys: &[KeySlice], len: usize) -> Vec<u32> {
        let mut found = vec![0u32; len];
        let mut unmatchable = self.keys.unmatchable(keys, len);
        match &self.lookup {
            Lookup::Ranked {
                members,
                ranks,
                first_rows,
            } => {
                unmatchable = unmatchable.or_else(|| keys[0].nulls.map(<[bool]>::to_vec));
                let rows = found.iter_mut().zip(keys[0].integers().unwrap_or_default());
                vectorized(
                    #[inline(always)]
                    || {
                        if !self.keys.needs_rows {
                            for (found, value) in rows {
                                *found = members.contains(*value).into();
                            }
                            return;
                        }
                        for (found, value) in rows {
                            let (rank, is_member) = rank(members, ranks, *value);
                            // No branch, and a miss costs no fetch from memory.
                            let first = first_rows[rank * usize::from(is_member)].load(Relaxed);
                            *found = first * u32::from(is_member);
                        }
                    },
                );
            }
            Lookup::Hashed { seed, slots } => {
                let mut hashes = Vec::new();
                hash_rows(keys, len, *seed, &mut hashes);
                let (mut hits, mut hit_count) = (vec![(0u32, 0u32); len], 0);
                for (row, found) in found.iter_mut().enumerate() {
                    prefetch(slots, &hashes, row);
                    let mut probe = Probe::new(hashes[row], slots.len());
                    *found = loop {
                        match slots[probe.at].load(Relaxed) {
                            entry if probe.ends_at(entry) => break entry as u32,
                            _ => probe.advance(),
                        }
                    };
                    hits[hit_count] = (row as u32, *found);
                    hit_count += usize::from(*found != 0);
                }
                for (ours, theirs) in keys.iter().zip(KeyColumn::slices(&self.keys.columns)) {
                    let pairs = hits[..hit_count].iter();
                    let pairs = pairs.map(|(row, first)| (*row as usize, *first as usize - 1));
                    ours.find_unequal(&theirs, pairs, |row| found[row] = 0);
                }
            }
        }
        for (found, is_null) in found.iter_mut().zip(unmatchable.unwrap_or_default()) {
            *found *= u32::from(!is_null);
        }
        found
    }
}

/// How many members are less than `value`, and whether it is one.
#[inline(always)]
fn rank(members: &Bitmap, ranks: &[u32], value: i64) -> (usize, bool) {
    let (at, bit) = members.position(value);
    let word = members.words()[at];
    let below = (word & ((1 << bit) - 1)).count_ones();
    ((ranks[at] + below) as usize, word >> bit & 1 != 0)
}
