//! A property: the kernels keep exactly the rows that DataFusion's own evaluation keeps, for
//! values at the edge of each narrowed width.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringViewArray,
};
use arrow::compute::{cast, filter};
use arrow::datatypes::{DataType, UInt32Type};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::prelude::{Expr, SessionContext, col, lit};
use rand::prelude::*;

use crate::{BLOCK_ROWS, Block, Predicate, Retention, RowFilter, RowMask};

const SPANS: [u64; 9] = [
    0,
    1,
    255,
    256,
    65_535,
    65_536,
    (1 << 32) - 1,
    1 << 32,
    u64::MAX,
];

fn random_integers(rng: &mut StdRng, len: usize) -> ArrayRef {
    let span = *SPANS.choose(rng).unwrap();
    let highest_start = i64::MAX.wrapping_sub_unsigned(span);
    let min = *[i64::MIN, highest_start.min(-3), highest_start]
        .choose(rng)
        .unwrap();
    let null_share = *[0.0, 0.0, 0.2, 1.0].choose(rng).unwrap();
    let values = (0..len).map(|_| {
        let inside = rng.random_range(0..=span);
        let offset = *[0, span, span / 2, inside].choose(rng).unwrap();
        (!rng.random_bool(null_share)).then_some(min.wrapping_add_unsigned(offset))
    });
    Arc::new(values.collect::<Int64Array>())
}

fn random_filter(rng: &mut StdRng, batch: &RecordBatch, depth: usize) -> Expr {
    if depth > 0 && rng.random() {
        let (left, right) = (
            random_filter(rng, batch, depth - 1),
            random_filter(rng, batch, depth - 1),
        );
        return if rng.random() {
            left.and(right)
        } else {
            left.or(right)
        };
    }
    let (name, other) = *[("a", "b"), ("b", "a")].choose(rng).unwrap();
    let mut values = (0..rng.random_range(3..12))
        .map(|_| {
            let array = batch.columns().choose(rng).unwrap();
            lit(ScalarValue::try_from_array(array, rng.random_range(0..array.len())).unwrap())
        })
        .collect::<Vec<_>>();
    let comparisons = [
        Expr::eq,
        Expr::not_eq,
        Expr::lt,
        Expr::lt_eq,
        Expr::gt,
        Expr::gt_eq,
    ];
    let compare = comparisons.choose(rng).unwrap();
    match rng.random_range(0..7) {
        0 => col(name).is_null(),
        1 => col(name).is_not_null(),
        2 => col(name).in_list(values, rng.random_bool(0.2)),
        3 => col(name).between(values.remove(0), values.remove(0)),
        4 => compare(col(name), col(other)),
        _ => compare(col(name), values.remove(0)),
    }
}

fn encode(rng: &mut StdRng, array: &ArrayRef) -> Block {
    if array.data_type().is_string() && rng.random() {
        let dictionary = DataType::Dictionary(DataType::UInt32.into(), DataType::Utf8.into());
        let coded = cast(&cast(array, &DataType::Utf8).unwrap(), &dictionary).unwrap();
        let coded = coded.as_dictionary::<UInt32Type>();
        let entries = coded.values().as_string::<i32>().iter().chain([None]);
        let null_code = coded.values().len() as u32;
        let codes: Vec<_> = coded
            .keys()
            .iter()
            .map(|code| code.unwrap_or(null_code))
            .collect();
        let nulls = array
            .nulls()
            .filter(|nulls| nulls.null_count() > 0)
            .cloned();
        return Block::of_codes(Arc::new(StringViewArray::from_iter(entries)), &codes, nulls);
    }
    let retention = *[Retention::Cached, Retention::Transient]
        .choose(rng)
        .unwrap();
    Block::encode(Arc::clone(array), retention).unwrap()
}

#[test]
fn compact_blocks_give_the_rows_and_values_of_plain_arrays() {
    let session = SessionContext::new();
    for seed in 0..600 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let len = *[1, 63, 64, 65, 700, 700, 700, BLOCK_ROWS]
            .choose(rng)
            .unwrap();
        let types = [
            DataType::Int64,
            DataType::Decimal128(38, 0),
            DataType::Decimal128(38, 4),
            DataType::Utf8View,
        ];
        let data_type = types.choose(rng).unwrap();
        let columns = ["a", "b"].map(|name| {
            (
                name,
                cast(&random_integers(rng, len), data_type).unwrap(),
                true,
            )
        });
        let batch = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
        let blocks: Vec<_> = batch
            .columns()
            .iter()
            .map(|array| encode(rng, array))
            .collect();
        let schema = DFSchema::try_from(batch.schema()).unwrap();
        let expr = session
            .create_physical_expr(random_filter(rng, &batch, 2), &schema)
            .unwrap();

        let passes = expr.evaluate(&batch).unwrap().into_array(len).unwrap();
        let (mut mask, deleted_share) = (RowMask::all(len), *[0.0, 0.1, 0.95].choose(rng).unwrap());
        let expected =
            as_boolean_array(&passes)
                .unwrap()
                .iter()
                .enumerate()
                .map(|(row, passes)| {
                    let is_deleted = rng.random_bool(deleted_share);
                    if is_deleted {
                        mask.remove(row);
                    }
                    passes == Some(true) && !is_deleted
                });
        let expected = BooleanArray::from(expected.collect::<Vec<_>>());

        let predicate = Predicate::new(&[Arc::clone(&expr)], &batch.schema());
        RowFilter::default()
            .apply(&predicate, &|at| &blocks[at], &mut mask)
            .unwrap();
        for (block, array) in blocks.iter().zip(batch.columns()) {
            let rows = block.gather(&mask.picked(), data_type).unwrap();
            assert_eq!(
                &rows,
                &filter(array, &expected).unwrap(),
                "seed {seed}: {expr}"
            );
        }
    }
}

#[test]
fn values_take_the_narrowest_width() {
    let size = |values: ArrayRef| {
        let block = Block::encode(values, Retention::Cached);
        Block::size_of(&[block.unwrap()]) / BLOCK_ROWS
    };
    let spread = |span: i64| {
        let values = (0..BLOCK_ROWS as i64).map(|row| 1_000_000_000_000 + row % 2 * span);
        Arc::new(Int64Array::from_iter_values(values)) as ArrayRef
    };
    assert_eq!(
        [0, 255, 256, 65_536, 1 << 32].map(|span| size(spread(span))),
        [0, 1, 2, 4, 8]
    );
    assert_eq!(
        size(cast(&spread(2), &DataType::Decimal128(38, 2)).unwrap()),
        1
    );
    assert_eq!(size(cast(&spread(2), &DataType::Utf8View).unwrap()), 1);
}
