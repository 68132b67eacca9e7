//! Tells the scans beneath a join's right input which keys the build side has.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array};
use arrow::compute::{cast, filter, is_not_null};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, InListExpr, lit};
use datafusion::physical_expr::{PhysicalExprRef, conjunction};
use sandbar_columnar::{Bloom, KeyFilter, narrow};

use super::index::{BuildKeys, Index, MAX_PRETENDED_MEMBERS, bitmap_of};
use crate::physical::keys::bounds;
use crate::physical::parallel::each_range;
use crate::physical::subscriber::Subscriber;

/// Up to this many keys are listed, so that files and row groups can be pruned by each.
const MAX_LISTED_KEYS: usize = 128;
/// A filter of so few keys costs next to nothing to make.
const FEW_KEYS: usize = 1 << 16;
/// A bitmap is exact, and quicker to test than a Bloom filter. For a large scan it is worth having
/// a sparse one, as large as that of one member for so many of the scan's rows.
const SCANNED_ROWS_PER_MEMBER: usize = 48;

/// `subscribers` and `arrays` have an item for each key.
pub(super) async fn publish(
    subscribers: &[Vec<Subscriber>],
    arrays: &[ArrayRef],
    keys: &Arc<BuildKeys>,
    index: &Index,
    cores: usize,
    memory: &MemoryReservation,
) -> Result<()> {
    for (at, subscribers) in subscribers.iter().enumerate() {
        let array = &arrays[at];
        if subscribers.is_empty() {
            continue;
        }
        if array.len() - array.null_count() <= MAX_LISTED_KEYS {
            let listed = filter(array, &is_not_null(array)?)?;
            for scan in subscribers {
                scan.send(one_of(scan, &listed)?)?;
            }
            continue;
        }
        let scanned = subscribers
            .iter()
            .map(|scan| scan.rows.unwrap_or(usize::MAX));
        let scanned = scanned.max().unwrap_or(0);
        let members = match index.members() {
            Some(members) => Some(KeyFilter::Exact(Arc::clone(members))),
            // A filter that is larger than the table that it filters seldom repays its making.
            None if keys.rows > scanned.max(FEW_KEYS) => None,
            None => Some(key_filter(array, keys, at, scanned, cores, memory).await?),
        };
        let key = keys.columns[at].as_slice();
        let range = match &members {
            Some(KeyFilter::Exact(members)) => Some(members.bounds()),
            _ => key.integers().map(|values| bounds(values, key.nulls)),
        };
        for scan in subscribers {
            let mut tests = range.map_or_else(|| Ok(Vec::new()), |range| between(scan, range))?;
            tests.extend(
                members
                    .clone()
                    .map(|members| members.on(Arc::clone(&scan.column))),
            );
            scan.send(conjunction(tests))?;
        }
    }
    Ok(())
}

async fn key_filter(
    array: &ArrayRef,
    keys: &Arc<BuildKeys>,
    at: usize,
    scanned: usize,
    cores: usize,
    memory: &MemoryReservation,
) -> Result<KeyFilter> {
    let worth = keys
        .worth
        .max((scanned / SCANNED_ROWS_PER_MEMBER).min(MAX_PRETENDED_MEMBERS));
    if let Some(members) = bitmap_of(keys, at, worth, cores, memory).await? {
        return Ok(KeyFilter::Exact(Arc::new(members)));
    }
    memory.try_grow(Bloom::size_for(array.len()))?;
    let bloom = Arc::new(Bloom::with_capacity(array.len()));
    let (filling, keys) = (Arc::clone(&bloom), Arc::clone(array));
    each_range(array.len(), cores, move |rows| {
        filling.insert(&keys.slice(rows.start, rows.len()))
    })
    .await?;
    Ok(KeyFilter::Approximate(bloom))
}

/// A key that the scan's narrower type cannot hold becomes NULL, and matches nothing.
fn one_of(scan: &Subscriber, keys: &ArrayRef) -> Result<PhysicalExprRef> {
    if keys.is_empty() {
        return Ok(lit(false));
    }
    let (column, keys) = (Arc::clone(&scan.column), cast(keys, &scan.data_type)?);
    Ok(Arc::new(InListExpr::try_new_from_array(
        column,
        keys,
        false,
        &scan.schema,
    )?))
}

/// Leaves out an end that the scan's type cannot hold.
fn between(scan: &Subscriber, (min, max): (i64, i64)) -> Result<Vec<PhysicalExprRef>> {
    let ends = match &scan.data_type {
        narrower @ (DataType::Int8 | DataType::Int16 | DataType::Int32) => {
            cast(&Int64Array::from(vec![min, max]), narrower)?
        }
        same => narrow(vec![min, max], None, same)?,
    };
    let ends = [Operator::GtEq, Operator::LtEq]
        .into_iter()
        .enumerate()
        .filter(|(at, _)| ends.is_valid(*at))
        .map(|(at, op)| {
            let end = lit(ScalarValue::try_from_array(&ends, at)?);
            Ok(Arc::new(BinaryExpr::new(Arc::clone(&scan.column), op, end)) as _)
        });
    ends.collect()
}
