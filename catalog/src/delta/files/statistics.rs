//! The log's statistics: as they are written, and as bounds that are sure to enclose the data.
//!
//! Writers record less than the truth: timestamps cut to milliseconds, strings to a prefix,
//! decimals rounded through a double. For pruning, each bound is widened by as much as it may have
//! lost. One that cannot be read is unknown.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread;

use arrow::array::{
    ArrayRef, AsArray, BinaryArray, Decimal128Array, Int64Array, StringArray, new_null_array,
};
use arrow::compute::cast;
use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, TimestampMicrosecondType};
use sandbar_columnar::Zones;
use sandbar_common::Result;
use serde::Deserialize;

use super::{DataFile, json_fields};
use crate::delta::schema::{Column, LeafPath, Nesting};

const FILES_PER_THREAD: usize = 8192;

/// A file's statistics as the log has them. Only the row count is read at once.
#[derive(Debug, Default)]
pub(in crate::delta) struct FileStatistics {
    /// Deleted rows count.
    pub(in crate::delta) num_records: Option<u64>,
    pub(in crate::delta) json: Box<str>,
}

impl FileStatistics {
    /// Statistics are optional, so text that is not what the protocol describes counts as none.
    pub(in crate::delta) fn parse(json: &str) -> Self {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Count {
            num_records: u64,
        }
        // Every writer that we know of starts with the count, which spares a pass over the rest.
        let leading = json.strip_prefix(r#"{"numRecords":"#);
        let leading = leading.and_then(|rest| rest.split_once([',', '}'])?.0.parse().ok());
        let anywhere = || Some(serde_json::from_str::<Count>(json).ok()?.num_records);
        Self {
            num_records: leading.or_else(anywhere),
            json: json.into(),
        }
    }
}

/// What the log says of one column, with a row for each file. It is for showing, not for pruning.
#[derive(Debug)]
pub(in crate::delta) struct LoggedColumn {
    pub(in crate::delta) min: ArrayRef,
    pub(in crate::delta) max: ArrayRef,
    pub(in crate::delta) null_count: Int64Array,
}

impl LoggedColumn {
    pub(in crate::delta) fn parse(
        files: &[Arc<DataFile>],
        columns: &[Arc<Column>],
    ) -> Result<Vec<Self>> {
        let paths: Vec<_> = columns
            .iter()
            .map(|column| vec![Arc::clone(column)])
            .collect();
        let [mins, maxes, nulls] = all_logged_texts(files, &Vec::from_iter(&paths));
        let logged = columns.iter().enumerate().map(|(at, column)| {
            Ok(Self {
                min: values(&mins[at], column)?,
                max: values(&maxes[at], column)?,
                null_count: nulls[at]
                    .iter()
                    .map(|count| count?.parse::<i64>().ok())
                    .collect(),
            })
        });
        logged.collect()
    }
}

fn values(texts: &StringArray, column: &Column) -> Result<ArrayRef> {
    Ok(match (&column.nesting, column.data_type()) {
        (_, data_type @ &DataType::Decimal128(precision, scale)) => {
            let parse = |text| parse_decimal::<Decimal128Type>(text, precision, scale).ok();
            let values: Decimal128Array = texts.iter().map(|text| parse(text?)).collect();
            Arc::new(values.with_data_type(data_type.clone()))
        }
        (Nesting::Leaf, data_type) if !matches!(data_type, DataType::Binary | DataType::Null) => {
            cast(texts, data_type)?
        }
        (_, data_type) => new_null_array(data_type, texts.iter().len()),
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Min,
    Max,
}

/// For each of `paths`, a zone for each file. A long list is halved among the cores.
pub(super) fn parse(files: &[Arc<DataFile>], paths: &[&LeafPath]) -> Result<Vec<Zones>> {
    let threads = match files.len() / FILES_PER_THREAD {
        0 | 1 => 1,
        wanted => wanted.min(thread::available_parallelism().map_or(1, usize::from)),
    };
    parse_on(threads, files, paths)
}

fn parse_on(threads: usize, files: &[Arc<DataFile>], paths: &[&LeafPath]) -> Result<Vec<Zones>> {
    if threads > 1 {
        let (first, second) = files.split_at(files.len() / 2);
        let (first, second) = thread::scope(|scope| {
            let second = scope.spawn(|| parse_on(threads / 2, second, paths));
            (parse_on(threads.div_ceil(2), first, paths), second.join())
        });
        let second = second.unwrap_or_else(|panic| resume_unwind(panic))?;
        let halves = first?.into_iter().zip(second);
        return halves
            .map(|(first, second)| Ok(first.concat(&second)?))
            .collect();
    }
    let [mins, maxes, nulls] = all_logged_texts(files, paths);
    let rows: Vec<_> = files.iter().map(|f| f.statistics.num_records).collect();
    let zones = paths.iter().enumerate().map(|(at, path)| {
        let data_type = path.last().map_or(&DataType::Null, |leaf| leaf.data_type());
        let nulls: Vec<_> = nulls[at].iter().map(|count| count?.parse().ok()).collect();
        let min = bounds(&mins[at], data_type, Side::Min)?;
        let max = bounds(&maxes[at], data_type, Side::Max)?;
        Ok(Zones::from_statistics(min, max, &nulls, &rows)?)
    });
    zones.collect()
}

/// The minimums, the maximums and the counts of NULLs.
fn all_logged_texts(files: &[Arc<DataFile>], paths: &[&LeafPath]) -> [Vec<StringArray>; 3] {
    let fields = ["minValues", "maxValues", "nullCount"].map(|part| {
        paths.iter().map(move |path| {
            let names = path.iter().map(|column| column.physical_name.as_str());
            [part].into_iter().chain(names).collect()
        })
    });
    let fields: Vec<_> = fields.into_iter().flatten().collect();
    let objects = files.iter().map(|file| &*file.statistics.json);
    let mut texts = json_fields::extract(objects, &fields).into_iter();
    [(); 3].map(|()| texts.by_ref().take(paths.len()).collect())
}

fn bounds(texts: &StringArray, data_type: &DataType, side: Side) -> Result<ArrayRef> {
    let outwards: i8 = if side == Side::Min { -1 } else { 1 };
    Ok(match data_type {
        DataType::Utf8 | DataType::Utf8View if side == Side::Min => cast(texts, &DataType::Binary)?,
        DataType::Utf8 | DataType::Utf8View => {
            let bounds = texts.iter().map(|text| text.map(above_prefix));
            Arc::new(bounds.collect::<BinaryArray>())
        }
        DataType::Timestamp(..) => {
            let logged = cast(texts, data_type)?;
            let logged = logged.as_primitive::<TimestampMicrosecondType>();
            let widen = |micros: i64| micros.saturating_add(1000 * i64::from(outwards));
            let widened = logged.unary::<_, TimestampMicrosecondType>(widen);
            Arc::new(widened.with_data_type(data_type.clone()))
        }
        // Files from before a `float` column was widened have only a float's digits.
        DataType::Float32 | DataType::Float64 => {
            let widen = |value: f64| match side {
                Side::Min => f64::from((value as f32).next_down()),
                Side::Max => f64::from((value as f32).next_up()),
            };
            let logged = cast(texts, &DataType::Float64)?;
            let widened = logged
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(widen);
            cast(&widened, data_type)?
        }
        DataType::Decimal128(_, scale) => {
            let bounds = texts.iter().map(|text| decimal(text?, *scale, outwards));
            let bounds = bounds.collect::<Decimal128Array>();
            Arc::new(bounds.with_data_type(data_type.clone()))
        }
        DataType::Boolean | DataType::Date32 => cast(texts, data_type)?,
        integer if integer.is_integer() => cast(texts, data_type)?,
        _ => new_null_array(data_type, texts.iter().len()),
    })
}

/// Above every string that starts as `text` does. Spark ends a cut maximum in U+FFFD, which is not
/// the greatest character, and in `?` where it cut a surrogate pair.
fn above_prefix(text: &str) -> Vec<u8> {
    let prefix = text.trim_end_matches(['\u{FFFD}', '?']);
    [prefix.as_bytes(), &[0xFF]].concat()
}

fn decimal(text: &str, scale: i8, outwards: i8) -> Option<i128> {
    let value: f64 = text.parse().ok()?;
    // delta-rs clamps whole decimals to 64 bits.
    if value.abs() == i64::MAX as f64 {
        return None;
    }
    let unscaled = value * 10f64.powi(scale.into());
    let unscaled = (unscaled.abs() <= 1.1e38).then_some(unscaled.round() as i128)?;
    // A double has 53 bits; the rest allows for the roundings on the way. Small values are exact.
    Some(unscaled + (unscaled.abs() >> 46) * i128::from(outwards))
}
