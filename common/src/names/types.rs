//! Trino's names for Arrow's types.

use datafusion::arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};

use super::quote_identifier;

/// The key in a field's metadata for the name of a type that its Arrow type does not give.
pub const TYPE_KEY: &str = "sandbar.type";

/// Like [`type_name`], and knows the types that only a field's metadata tells apart.
pub fn field_type_name(field: &Field) -> String {
    match (field.extension_type_name(), field.metadata().get(TYPE_KEY)) {
        (Some("arrow.json"), _) => "json".into(),
        (_, Some(name)) => name.clone(),
        _ => type_name(field.data_type()),
    }
}

pub fn type_name(data_type: &DataType) -> String {
    use DataType::*;
    match data_type {
        Null => "unknown".into(),
        Boolean => "boolean".into(),
        Int8 => "tinyint".into(),
        Int16 | UInt8 => "smallint".into(),
        Int32 | UInt16 => "integer".into(),
        Int64 | UInt32 | UInt64 => "bigint".into(),
        Float16 | Float32 => "real".into(),
        Float64 => "double".into(),
        Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) => {
            format!("decimal({p},{s})")
        }
        Utf8 | LargeUtf8 | Utf8View => "varchar".into(),
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "varbinary".into(),
        Date32 | Date64 => "date".into(),
        Time32(unit) | Time64(unit) => format!("time({})", digits(unit)),
        Timestamp(unit, None) => format!("timestamp({})", digits(unit)),
        Timestamp(unit, Some(_)) => format!("timestamp({}) with time zone", digits(unit)),
        Interval(IntervalUnit::YearMonth) => "interval year to month".into(),
        Interval(_) | Duration(_) => "interval day to second".into(),
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _) => format!("array({})", field_type_name(item)),
        Map(entries, _) => match entries.data_type() {
            Struct(pair) => format!("map({})", list(pair.iter().map(|f| field_type_name(f)))),
            other => format!("map({})", type_name(other)),
        },
        Struct(fields) => {
            let name = |field: &Field| quote_identifier(&field.name().to_lowercase());
            let fields = fields
                .iter()
                .map(|f| format!("{} {}", name(f), field_type_name(f)));
            format!("row({})", list(fields))
        }
        Dictionary(_, values) => type_name(values),
        RunEndEncoded(_, values) => field_type_name(values),
        Union(..) => "union".into(),
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

fn digits(unit: &TimeUnit) -> u8 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}
