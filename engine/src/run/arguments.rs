//! The values of constants: versions, points in time, and the arguments of calls.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use sandbar_common::cast::cast_exactly;
use sandbar_common::names::type_name;
use sandbar_common::{Error, ErrorCode, Result, bail, error};
use sandbar_sql_ext::{Constant, time};

use super::Request;

impl Request {
    /// `None` if it depends on a parameter and the statement is only being described.
    pub(crate) fn evaluate(&self, constant: &Constant) -> Result<Option<ScalarValue>> {
        if self.parameters.is_none() && constant.has_parameters() {
            return Ok(None);
        }
        constant
            .evaluate(&self.pipeline.state, &self.context, self.values())
            .map(Some)
    }

    /// A required `varchar` argument. `code` is for one that is missing or empty.
    pub(crate) fn text(
        &self,
        name: &str,
        argument: Option<&Constant>,
        code: ErrorCode,
    ) -> Result<String> {
        let invalid = |problem| Error::new(code, format!("Argument '{name}' {problem}"));
        let Some(value) = self.evaluate(argument.ok_or_else(|| invalid("is missing"))?)? else {
            bail!(
                NotSupported,
                "Argument '{name}' decides the columns, so it cannot be a parameter"
            );
        };
        match value.try_as_str() {
            Some(Some(text)) if !text.is_empty() => Ok(text.to_owned()),
            None if !value.is_null() => {
                let found = type_name(&value.data_type());
                bail!(
                    TypeMismatch,
                    "Argument '{name}' must be a varchar, not {found}"
                )
            }
            _ => Err(invalid("cannot be NULL or empty")),
        }
    }

    /// Microseconds since the epoch.
    pub(crate) fn instant(&self, value: &ScalarValue) -> Result<i64> {
        time::instant(value, self.variables.time_zone())
    }
}

/// Whether the value is a whole number. Drivers also send those as `numeric`.
pub(crate) fn is_integer(value: &ScalarValue) -> bool {
    let data_type = value.data_type();
    data_type.is_integer() || matches!(data_type, DataType::Decimal128(_, 0))
}

/// A table's version. Spark also takes it in quotes.
pub(crate) fn version(value: &ScalarValue) -> Result<i64> {
    if value.is_null() {
        bail!(InvalidArguments, "A version cannot be NULL");
    }
    if !is_integer(value) && value.try_as_str().is_none() {
        bail!(
            TypeMismatch,
            "A version must be an integer, not {}",
            type_name(&value.data_type())
        );
    }
    let text = value.to_string();
    let version = value.cast_to(&DataType::Int64).and_then(i64::try_from);
    version.map_err(|_| error!(InvalidArguments, "'{text}' is not a version"))
}

/// `None` unless all are strings.
pub(crate) fn texts(values: &ArrayRef) -> Option<Vec<String>> {
    if !values.is_empty() && !values.data_type().is_string() {
        return None;
    }
    let values = cast_exactly(values, &DataType::Utf8).ok()?;
    let values = values.as_string::<i32>().iter();
    values.map(|text| text.map(str::to_owned)).collect()
}
