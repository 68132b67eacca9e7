//! Expected text follows the output formats in Postgres' manual.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{IntervalMonthDayNano, i256};

use super::*;

type Format = fn(&Field, &ArrayRef, Tz) -> Result<Column>;

fn written(format: Format, array: impl Array + 'static, zone: &str) -> Vec<String> {
    let field = Field::new("c", array.data_type().clone(), true);
    let array: ArrayRef = Arc::new(array);
    let column = format(&field, &array, zone.parse().unwrap()).unwrap();
    let write = |row| {
        // Writers work at the end of a shared buffer, and must leave the rest alone.
        let mut out = b"10".to_vec();
        column.write(row, &mut out);
        String::from_utf8(out)
            .unwrap()
            .strip_prefix("10")
            .unwrap()
            .to_owned()
    };
    (0..array.len()).map(write).collect()
}

fn text(array: impl Array + 'static) -> Vec<String> {
    written(column, array, "UTC")
}

#[test]
fn integers_reach_their_limits() {
    assert_eq!(
        text(Int64Array::from(vec![i64::MIN, 0, i64::MAX])),
        ["-9223372036854775808", "0", "9223372036854775807"]
    );
    assert_eq!(text(Int8Array::from(vec![-128])), ["-128"]);
    assert!(canonical(&(Arc::new(UInt64Array::from(vec![u64::MAX])) as ArrayRef)).is_err());
}

#[test]
fn decimals_keep_every_digit() {
    let decimals = |values: Vec<i128>, scale| {
        text(
            Decimal128Array::from(values)
                .with_precision_and_scale(38, scale)
                .unwrap(),
        )
    };
    let nines = "9".repeat(38);
    let widest: i128 = nines.parse().unwrap();
    assert_eq!(
        decimals(vec![0, -5, 100, -12345], 2),
        ["0.00", "-0.05", "1.00", "-123.45"]
    );
    assert_eq!(decimals(vec![-widest], 38), [format!("-0.{nines}")]);
    assert_eq!(decimals(vec![widest], 0), [nines]);
    assert_eq!(decimals(vec![0, 7], -2), ["0", "700"]);
    let wide = Decimal256Array::from(vec![i256::from(-15)]).with_precision_and_scale(50, 1);
    assert_eq!(text(wide.unwrap()), ["-1.5"]);
}

#[test]
fn floats_take_the_fewest_digits() {
    let doubles = vec![
        0.1 + 0.2,
        -0.0,
        1e14,
        1e15,
        1e-4,
        1.5e-5,
        f64::MAX,
        f64::NAN,
        -f64::INFINITY,
    ];
    assert_eq!(
        text(Float64Array::from(doubles)),
        [
            "0.30000000000000004",
            "-0",
            "100000000000000",
            "1e+15",
            "0.0001",
            "1.5e-05",
            "1.7976931348623157e+308",
            "NaN",
            "-Infinity"
        ]
    );
    assert_eq!(
        text(Float32Array::from(vec![0.1, 123456.0, 1e6])),
        ["0.1", "123456", "1e+06"]
    );
}

#[test]
fn dates_cover_every_day() {
    assert_eq!(
        text(Date32Array::from(vec![
            -1,
            11_016,
            -719_162,
            -719_163,
            2_932_897,
            i32::MAX
        ])),
        [
            "1969-12-31",
            "2000-02-29",
            "0001-01-01",
            "0001-12-31 BC",
            "10000-01-01",
            "5881580-07-11"
        ]
    );
}

#[test]
fn timestamps_keep_their_fraction_and_instant() {
    let micros = TimestampMicrosecondArray::from(vec![-1, 1_719_792_000_500_000]);
    assert_eq!(
        text(micros.clone()),
        ["1969-12-31 23:59:59.999999", "2024-07-01 00:00:00.5"]
    );
    assert_eq!(
        written(
            column,
            micros.clone().with_timezone("UTC"),
            "America/New_York"
        ),
        ["1969-12-31 18:59:59.999999-05", "2024-06-30 20:00:00.5-04"]
    );
    assert_eq!(
        text(micros.with_timezone("Asia/Kolkata"))[1],
        "2024-07-01 05:30:00.5+05:30"
    );
    let extremes = TimestampMicrosecondArray::from(vec![i64::MAX]).with_timezone("UTC");
    assert_eq!(text(extremes), ["294247-01-10 04:00:54.775807+00"]);
    assert_eq!(
        text(TimestampNanosecondArray::from(vec![1])),
        ["1970-01-01 00:00:00.000000001"]
    );
}

#[test]
fn intervals_sign_each_part() {
    let time = 14_706 * 1_000_000_000;
    let intervals = [
        (0, 0, 0),
        (14, 1, time),
        (-14, 3, -time),
        (0, -1, 25 * time),
    ]
    .map(|(months, days, nanos)| IntervalMonthDayNano::new(months, days, nanos));
    assert_eq!(
        text(IntervalMonthDayNanoArray::from(intervals.to_vec())),
        [
            "00:00:00",
            "1 year 2 mons 1 day 04:05:06",
            "-1 years -2 mons +3 days -04:05:06",
            "-1 days +102:07:30"
        ]
    );
}

#[test]
fn other_layouts_read_as_their_values() {
    assert_eq!(
        text(DictionaryArray::<Int32Type>::from_iter(["a", "b", "a"])),
        ["a", "b", "a"]
    );
    assert_eq!(
        text(LargeBinaryArray::from(vec![&[0u8, 171][..]])),
        ["\\x00ab"]
    );
    assert_eq!(text(Time32SecondArray::from(vec![3_661])), ["01:01:01"]);
    assert_eq!(
        text(DurationMillisecondArray::from(vec![-1_500])),
        ["-00:00:01.5"]
    );
}

#[test]
fn nested_values_are_json() {
    let mut maps = MapBuilder::new(
        None,
        Int32Builder::new(),
        ListBuilder::new(Float64Builder::new()),
    );
    maps.append(true).unwrap();
    maps.keys().append_value(7);
    maps.values()
        .append_value([Some(1.5), None, Some(f64::NAN)]);
    maps.append(true).unwrap();
    let rows = StructArray::try_from(vec![
        ("a\"b", Arc::new(maps.finish()) as ArrayRef),
        (
            "s",
            Arc::new(StringArray::from(vec![None, Some("é\\\n\u{1}")])),
        ),
    ])
    .unwrap();
    let expected = [
        r#"{"a\"b":{},"s":null}"#,
        r#"{"a\"b":{"7":[1.5,null,"NaN"]},"s":"é\\\n\u0001"}"#,
    ];
    assert_eq!(text(rows.slice(1, 1)), expected[1..]);
    assert_eq!(text(rows), expected);
}

#[test]
fn json_strings_read_back_unchanged() {
    let every_character: String = ('\0'..='\u{2030}').collect();
    let json = written(
        json::column,
        StringArray::from(vec![every_character.as_str()]),
        "UTC",
    );
    assert_eq!(
        serde_json::from_str::<String>(&json[0]).unwrap(),
        every_character
    );
}
