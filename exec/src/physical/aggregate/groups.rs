//! Gives each distinct key a number, through an array where the keys allow and else by hashing.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::{Result, internal_err};

use super::direct::{Direct, extents};
use crate::physical::keys::{
    KeyColumn, KeySlice, KeyStore, MAX_RESEEDS, Probe, Seed, hash_rows, prefetch, slot_count,
};

/// Up to this many groups, a hash table grows fourfold rather than twofold.
const SMALL_TABLE: usize = 1 << 16;

pub(super) struct Groups {
    stores: Vec<KeyStore>,
    len: usize,
    index: Option<Index>,
    /// The number of groups and the spans of their keys when they were last taken. The next ones
    /// are likely to be similar.
    last: (usize, Vec<u64>),
    new_rows: Vec<u32>,
}

enum Index {
    Direct(Direct),
    Hashed(Hashed),
}

struct Hashed {
    seed: Seed,
    slots: Vec<u64>,
    hashes: Vec<u64>,
}

impl Groups {
    pub(super) fn new<'a>(types: impl Iterator<Item = &'a DataType>) -> Self {
        Self {
            stores: types.map(KeyStore::new).collect(),
            len: 0,
            index: None,
            last: (0, Vec::new()),
            new_rows: Vec::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn is_direct(&self) -> bool {
        matches!(self.index, Some(Index::Direct(_)))
    }

    /// Prepares an empty table for keys that were picked by their hash, and so are not dense.
    pub(super) fn expect_scattered(&mut self, keys: usize) {
        self.index = Some(Index::Hashed(Hashed::with_capacity(keys)));
    }

    /// Sets each row's group. Groups are numbered from 0, without gaps.
    pub(super) fn assign(&mut self, keys: &[ArrayRef], groups: &mut [usize]) -> Result<()> {
        let keys = KeyColumn::all_of(keys)?;
        let keys = KeyColumn::slices(&keys);
        for _ in 0..MAX_RESEEDS {
            if self.try_assign(&keys, groups) {
                return Ok(());
            }
            self.reindex(&keys, groups.len());
        }
        internal_err!("No seed tells the keys of an aggregation apart")
    }

    /// False if the index is too small, or took one key for another. The groups that it did add are
    /// right even then.
    fn try_assign(&mut self, keys: &[KeySlice], groups: &mut [usize]) -> bool {
        self.new_rows.clear();
        let is_assigned = match &mut self.index {
            None => false,
            Some(Index::Direct(direct)) => {
                direct.assign(keys, self.len, groups, &mut self.new_rows)
            }
            Some(Index::Hashed(hashed)) => {
                hashed.assign(keys, self.len, groups, &mut self.new_rows)
            }
        };
        self.len += self.new_rows.len();
        for (store, key) in self.stores.iter_mut().zip(keys) {
            store.append(key, &self.new_rows);
        }
        let mut is_right = is_assigned;
        if is_assigned
            && matches!(self.index, Some(Index::Hashed(_)))
            && self.new_rows.len() < groups.len()
        {
            for (store, key) in self.stores.iter().zip(keys) {
                let pairs = groups.iter().copied().enumerate();
                key.find_unequal(&store.as_slice(), pairs, |_| is_right = false);
            }
        }
        is_right
    }

    fn reindex(&mut self, incoming: &[KeySlice], rows: usize) {
        self.index = None;
        let stored: Vec<_> = self.stores.iter().map(KeyStore::as_slice).collect();
        let groups = (self.len + rows).max(self.last.0);
        let direct = extents(&stored, incoming).and_then(|extents| {
            Direct::covering(&extents, &self.last.1, groups)
                .or_else(|| Direct::covering(&extents, &[], groups))
        });
        self.index = Some(match direct {
            Some(mut direct) => {
                direct.restore(&stored, self.len);
                Index::Direct(direct)
            }
            None => {
                let spare = if self.len < SMALL_TABLE { self.len } else { 0 };
                let mut hashed = Hashed::with_capacity(groups + spare);
                hashed.restore(&stored, self.len);
                Index::Hashed(hashed)
            }
        });
    }

    /// The keys in the order of their numbers. Leaves the table empty.
    pub(super) fn take(&mut self, is_like_the_next: bool) -> Result<Vec<ArrayRef>> {
        self.last = (0, Vec::new());
        if is_like_the_next {
            let stored: Vec<_> = self.stores.iter().map(KeyStore::as_slice).collect();
            let spans = extents(&stored, &stored)
                .into_iter()
                .flatten()
                .map(|(_, span)| span);
            self.last = (self.len, spans.collect());
        }
        (self.len, self.index) = (0, None);
        self.stores.iter_mut().map(KeyStore::take).collect()
    }

    pub(super) fn size(&self) -> usize {
        let index = match &self.index {
            None => 0,
            Some(Index::Direct(direct)) => direct.size(),
            Some(Index::Hashed(hashed)) => (hashed.slots.len() + hashed.hashes.capacity()) * 8,
        };
        index + self.stores.iter().map(KeyStore::size).sum::<usize>()
    }
}

impl Hashed {
    fn with_capacity(keys: usize) -> Self {
        Self {
            seed: Seed::random(),
            slots: vec![0; slot_count(keys)],
            hashes: Vec::new(),
        }
    }

    /// Numbers `keys`, which are distinct, in order.
    fn restore(&mut self, keys: &[KeySlice], rows: usize) {
        let mut hashes = Vec::new();
        hash_rows(keys, rows, self.seed, &mut hashes);
        for (row, hash) in hashes.iter().enumerate() {
            prefetch(&self.slots, &hashes, row);
            let mut probe = Probe::new(*hash, self.slots.len());
            while self.slots[probe.at] != 0 {
                probe.advance();
            }
            self.slots[probe.at] = probe.entry(row as u32 + 1);
        }
    }

    /// As [`Direct::assign`], and false if the table might get too full.
    fn assign(
        &mut self,
        keys: &[KeySlice],
        known: usize,
        groups: &mut [usize],
        new_rows: &mut Vec<u32>,
    ) -> bool {
        if slot_count(known + groups.len()) > self.slots.len() {
            return false;
        }
        hash_rows(keys, groups.len(), self.seed, &mut self.hashes);
        new_rows.resize(groups.len(), 0);
        let (slots, hashes, mut added) = (self.slots.as_mut_slice(), self.hashes.as_slice(), 0);
        for (row, (group, hash)) in groups.iter_mut().zip(hashes).enumerate() {
            prefetch(slots, hashes, row);
            let mut probe = Probe::new(*hash, slots.len());
            while !probe.ends_at(slots[probe.at]) {
                probe.advance();
            }
            let slot = &mut slots[probe.at];
            if *slot == 0 {
                new_rows[added] = row as u32;
                added += 1;
                *slot = probe.entry((known + added) as u32);
            }
            *group = *slot as u32 as usize - 1;
        }
        new_rows.truncate(added);
        true
    }
}
