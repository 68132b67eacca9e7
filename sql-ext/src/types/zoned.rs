//! Timestamps that each hold their own zone: an instant, beside the number of a [`Zone`].

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int16Array, StructArray, TimestampMicrosecondArray,
};
use datafusion::arrow::datatypes::{
    DataType, Field, Fields, Int16Type, TimeUnit, TimestampMicrosecondType,
};
use sandbar_common::Result;

use super::Zone;

const INSTANT: &str = "$instant";

pub(super) fn fields() -> Fields {
    let instant = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    vec![
        Field::new(INSTANT, instant, true),
        Field::new("$zone", DataType::Int16, true),
    ]
    .into()
}

pub fn is_layout(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Struct(fields) if fields.len() == 2 && fields[0].name() == INSTANT)
}

/// Gives each of `instants` one of `zones`.
pub fn join(instants: &ArrayRef, zones: Vec<i16>) -> Result<ArrayRef> {
    let columns = vec![
        self::instants(instants, Zone::UTC),
        Arc::new(Int16Array::from(zones)),
    ];
    Ok(Arc::new(StructArray::try_new(
        fields(),
        columns,
        instants.nulls().cloned(),
    )?))
}

/// The instants of zoned timestamps in either layout, all in `zone`.
pub fn instants(values: &ArrayRef, zone: Zone) -> ArrayRef {
    let instants = values.as_struct_opt().map_or(values, |row| row.column(0));
    let micros = instants
        .as_primitive::<TimestampMicrosecondType>()
        .values()
        .clone();
    Arc::new(
        TimestampMicrosecondArray::new(micros, values.nulls().cloned())
            .with_timezone(zone.to_string()),
    )
}

/// The zone of each value. That of a NULL is UTC.
pub fn zones(values: &ArrayRef) -> impl Iterator<Item = Zone> {
    let ids = values
        .as_struct()
        .column(1)
        .as_primitive::<Int16Type>()
        .values();
    let zone = |(row, id): (usize, &i16)| {
        if values.is_valid(row) {
            Zone::from_id(*id)
        } else {
            Zone::UTC
        }
    };
    ids.iter().enumerate().map(zone)
}
