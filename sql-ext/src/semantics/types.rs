//! The Arrow types behind SQL's type names, where ours differ from DataFusion's.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{self, ExactNumberInfo, Ident, ObjectName, TimezoneInfo};
use sandbar_common::bail;

use super::zone_of;
use crate::time::timestamp_type;

/// Names the field of a decimal type that the query spells out, unlike one that coercion adds.
pub(super) const WRITTEN_DECIMAL: &str = "decimal";

/// SQL has no name for a timestamp in a given zone, so the tree rewrites use this one.
pub(crate) fn timestamp_in_zone(zone: &str) -> ast::DataType {
    ast::DataType::Custom(in_zone_name(), vec![zone.to_owned()])
}

fn in_zone_name() -> ObjectName {
    vec![Ident::new("timestamp in zone")].into()
}

#[derive(Debug)]
pub(crate) struct Types {
    session_zone: String,
}

impl Types {
    pub(crate) fn new(options: &ConfigOptions) -> Self {
        Self {
            session_zone: zone_of(options).to_owned(),
        }
    }
}

impl TypePlanner for Types {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        use TimezoneInfo::{Tz, WithTimeZone, WithoutTimeZone};
        use ast::DataType::*;
        let data_type = match sql_type {
            Timestamp(None, Tz | WithTimeZone) => timestamp_type(Some(&self.session_zone)),
            Timestamp(None, _) | TimestampNtz(None) => timestamp_type(None),
            Custom(name, zone) if *name == in_zone_name() => {
                timestamp_type(zone.first().map(|zone| zone.as_str()))
            }
            Time(None, TimezoneInfo::None | WithoutTimeZone) => {
                DataType::Time64(TimeUnit::Microsecond)
            }
            Decimal(digits) | Numeric(digits) => return decimal(digits).map(Some),
            Varbinary(None) => DataType::Binary,
            CharacterVarying(None) => DataType::Utf8View,
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}

fn decimal(digits: &ExactNumberInfo) -> Result<FieldRef> {
    let (precision, scale) = match *digits {
        ExactNumberInfo::None => (38, 0),
        ExactNumberInfo::Precision(precision) => (precision, 0),
        ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
    };
    if !(1..=38).contains(&precision) || !(0..=precision as i64).contains(&scale) {
        bail!(
            TypeMismatch,
            "A decimal has 1 to 38 digits and a scale no larger, unlike decimal({precision},{scale})"
        );
    }
    let data_type = DataType::Decimal128(precision as u8, scale as i8);
    Ok(Arc::new(Field::new(WRITTEN_DECIMAL, data_type, true)))
}
