//! The keys of a join's build side, as a test that a scan can run before it builds any array.

use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef};

use crate::integer_set::Bitmap;
use crate::widen::widen;

/// Passes about 1 in 200 of the keys that were never inserted.
const BLOOM_BITS_PER_KEY: usize = 16;

#[derive(Clone, Debug)]
pub enum KeyFilter {
    Exact(Arc<Bitmap>),
    Approximate(Arc<Bloom>),
}

/// A Bloom filter in which all the bits of a key are in one word. Any number of threads may fill it.
pub struct Bloom {
    words: Box<[AtomicU64]>,
}

impl Bloom {
    pub fn with_capacity(keys: usize) -> Self {
        let words = (0..Self::size_for(keys) / 8).map(|_| AtomicU64::new(0));
        Self {
            words: words.collect(),
        }
    }

    /// In bytes.
    pub fn size_for(keys: usize) -> usize {
        (keys * BLOOM_BITS_PER_KEY).div_ceil(64).max(1 << 9) * 8
    }

    /// Takes strings, and what [`widen`] takes.
    pub fn insert(&self, keys: &dyn Array) -> Result<()> {
        for (row, hash) in hashes(keys)?.into_iter().enumerate() {
            let (word, bits) = self.place(hash);
            if word.load(Relaxed) & bits != bits && keys.is_valid(row) {
                word.fetch_or(bits, Relaxed);
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn may_contain(&self, value: i64) -> bool {
        self.has_hash(hash_integer(value))
    }

    #[inline(always)]
    fn has_hash(&self, hash: u64) -> bool {
        let (word, bits) = self.place(hash);
        word.load(Relaxed) & bits == bits
    }

    #[inline(always)]
    fn place(&self, hash: u64) -> (&AtomicU64, u64) {
        let word = ((hash >> 32) * self.words.len() as u64) >> 32;
        let bit = |shift: u32| 1u64 << (hash >> shift & 63);
        (
            &self.words[word as usize],
            bit(0) | bit(6) | bit(12) | bit(18),
        )
    }
}

impl fmt::Debug for Bloom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Bloom({} words)", self.words.len())
    }
}

/// The two halves of a 128-bit product, which mixes every bit of both factors.
#[inline(always)]
pub fn mix(left: u64, right: u64) -> u64 {
    let product = u128::from(left) * u128::from(right);
    product as u64 ^ (product >> 64) as u64
}

#[inline(always)]
fn hash_integer(value: i64) -> u64 {
    mix(value as u64 ^ 0x243F_6A88_85A3_08D3, 0x9E37_79B9_7F4A_7C15)
}

fn hashes(keys: &dyn Array) -> Result<Vec<u64>> {
    if let Some(text) = keys.as_string_view_opt() {
        let state = foldhash::fast::FixedState::default();
        return Ok(text.bytes_iter().map(|text| state.hash_one(text)).collect());
    }
    Ok(integers(keys)?.iter().copied().map(hash_integer).collect())
}

fn integers(keys: &dyn Array) -> Result<arrow::buffer::ScalarBuffer<i64>> {
    match widen(keys) {
        Some(values) => Ok(values),
        None => internal_err!("A key filter cannot hold {}", keys.data_type()),
    }
}

impl KeyFilter {
    /// The condition that `column` may be one of the keys.
    pub fn on(self, column: PhysicalExprRef) -> PhysicalExprRef {
        Arc::new(MayBeKey {
            column,
            filter: self,
        })
    }

    fn address(&self) -> usize {
        match self {
            Self::Exact(bitmap) => Arc::as_ptr(bitmap).addr(),
            Self::Approximate(bloom) => Arc::as_ptr(bloom).addr(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct MayBeKey {
    pub(crate) column: PhysicalExprRef,
    pub(crate) filter: KeyFilter,
}

impl PartialEq for MayBeKey {
    fn eq(&self, other: &Self) -> bool {
        self.column.eq(&other.column) && self.filter.address() == other.filter.address()
    }
}

impl Eq for MayBeKey {}

impl Hash for MayBeKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.filter.address().hash(state);
    }
}

impl fmt::Display for MayBeKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.filter {
            KeyFilter::Exact(_) => write!(f, "{} IN bitmap", self.column),
            KeyFilter::Approximate(_) => write!(f, "{} IN bloom_filter", self.column),
        }
    }
}

impl PhysicalExpr for MayBeKey {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let keys = self.column.evaluate(batch)?.into_array(batch.num_rows())?;
        let passing = match &self.filter {
            KeyFilter::Exact(bitmap) => {
                let values = integers(&keys)?;
                BooleanBuffer::collect_bool(keys.len(), |row| bitmap.contains(values[row]))
            }
            KeyFilter::Approximate(bloom) => {
                let hashes = hashes(&keys)?;
                BooleanBuffer::collect_bool(keys.len(), |row| bloom.has_hash(hashes[row]))
            }
        };
        let passing = BooleanArray::new(passing, keys.logical_nulls());
        Ok(ColumnarValue::Array(Arc::new(passing)))
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        vec![&self.column]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        Ok(self.filter.clone().on(Arc::clone(&children[0])))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
