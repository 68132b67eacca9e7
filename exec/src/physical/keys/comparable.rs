//! Gives a join's key a form in which equal values have equal bits, and that [`KeyColumn`] takes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryViewArray};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::row::{RowConverter, SortField};
use datafusion::common::utils::normalize_float_zero;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, SimpleScalarUDF, Volatility, create_udf};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use super::KeyColumn;

const UNSIGNED_ZERO: &str = "unsigned_zero";
const BYTES_OF: &str = "bytes_of";

pub(crate) fn can_be_comparable(data_type: &DataType) -> bool {
    KeyColumn::supports(data_type)
        || RowConverter::supports_fields(&[SortField::new(data_type.clone())])
}

/// As in DataFusion's join, a float's two zeros are equal, and NaNs are if their bits are.
pub(crate) fn comparable(key: &PhysicalExprRef, input: &Schema) -> Result<PhysicalExprRef> {
    type Conversion = fn(&ArrayRef) -> Result<ArrayRef>;
    let from = key.data_type(input)?;
    let (name, to, convert): (_, _, Conversion) = if from.is_floating() {
        (UNSIGNED_ZERO, from.clone(), |it| {
            Ok(normalize_float_zero(it))
        })
    } else if !KeyColumn::supports(&from) {
        (BYTES_OF, DataType::BinaryView, bytes_of)
    } else {
        return Ok(Arc::clone(key));
    };
    let call = move |arguments: &[ColumnarValue]| match &arguments[0] {
        ColumnarValue::Array(values) => convert(values).map(ColumnarValue::Array),
        ColumnarValue::Scalar(value) => {
            let converted = convert(&value.to_array()?)?;
            ScalarValue::try_from_array(&converted, 0).map(ColumnarValue::Scalar)
        }
    };
    let field = Arc::new(Field::new(name, to.clone(), true));
    let function = create_udf(name, vec![from], to, Volatility::Immutable, Arc::new(call));
    let arguments = vec![Arc::clone(key)];
    let call = ScalarFunctionExpr::new(name, Arc::new(function), arguments, field, Arc::default());
    Ok(Arc::new(call))
}

/// The key that [`comparable`] made this of, if it changed it.
pub(crate) fn made_comparable(expr: &PhysicalExprRef) -> Option<&PhysicalExprRef> {
    let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
    let is_ours = call.fun().inner().is::<SimpleScalarUDF>()
        && [UNSIGNED_ZERO, BYTES_OF].contains(&call.name());
    call.args().first().filter(|_| is_ours)
}

fn bytes_of(values: &ArrayRef) -> Result<ArrayRef> {
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
    let rows = converter.convert_columns(std::slice::from_ref(values))?;
    let nulls = values.logical_nulls();
    let is_valid = |at| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at));
    let bytes = rows
        .iter()
        .enumerate()
        .map(|(at, row)| is_valid(at).then(|| row.data()));
    Ok(Arc::new(BinaryViewArray::from_iter(bytes)))
}
