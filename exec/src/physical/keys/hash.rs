//! Hashes keys. Tables choose a slot by a hash's high bits, and tell keys apart by its low ones.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::{FixedState, RandomState};
use sandbar_columnar::mix;

use super::{KeySlice, Values, is_inline};

/// 2^64 over the golden ratio.
const SPREAD: u64 = 0x9E37_79B9_7F4A_7C15;

/// Keys that collide under one seed do not under the next, whoever chose them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Seed(u64, u64);

impl Seed {
    pub(crate) fn random() -> Self {
        let state = RandomState::default();
        Self(state.hash_one(0u8), state.hash_one(1u8))
    }
}

/// Replaces `hashes` with one for each of `rows` rows.
pub(crate) fn hash_rows(keys: &[KeySlice], rows: usize, seed: Seed, hashes: &mut Vec<u64>) {
    hashes.clear();
    hashes.resize(rows, seed.0);
    let wide = |hash: u64, value: u128| {
        mix(
            mix(hash ^ value as u64, SPREAD) ^ (value >> 64) as u64,
            SPREAD,
        )
    };
    for key in keys {
        match &key.values {
            Values::Integers(values) => {
                add(hashes, values, key, seed, |hash, value| {
                    mix(hash ^ value as u64, SPREAD)
                });
            }
            Values::Wide(values) => add(hashes, values, key, seed, |hash, value| {
                wide(hash, value as u128)
            }),
            Values::Text(text) => {
                let state = FixedState::with_seed(seed.1);
                add(hashes, text.views, key, seed, |hash, view| {
                    if is_inline(view) {
                        return wide(hash, view);
                    }
                    let mut hasher = state.build_hasher();
                    hasher.write(text.bytes(view));
                    mix(hash ^ hasher.finish(), SPREAD)
                });
            }
        }
    }
    // One round leaves keys with a pattern, or picked by another hash, in clusters of slots.
    hashes
        .iter_mut()
        .for_each(|hash| *hash = mix(*hash ^ seed.1, SPREAD));
}

#[inline(always)]
fn add<T: Copy>(
    hashes: &mut [u64],
    values: &[T],
    key: &KeySlice,
    seed: Seed,
    next: impl Fn(u64, T) -> u64,
) {
    let rows = hashes.iter_mut().zip(values);
    match key.nulls {
        None => rows.for_each(|(hash, value)| *hash = next(*hash, *value)),
        Some(nulls) => rows.zip(nulls).for_each(|((hash, value), is_null)| {
            *hash = match is_null {
                true => mix(*hash ^ seed.1, SPREAD),
                false => next(*hash, *value),
            };
        }),
    }
}
