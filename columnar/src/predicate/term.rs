//! The expressions that statistics can bound: a column or struct field, under casts that keep order.

use arrow::datatypes::{DataType, Schema};
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::physical_expr::expressions::{CastExpr, Column, Literal, TryCastExpr};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

/// A column, or a field nested in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ColumnPath {
    pub column: usize,
    pub fields: Vec<String>,
}

impl ColumnPath {
    pub fn column(column: usize) -> Self {
        let fields = Vec::new();
        Self { column, fields }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Term {
    pub(super) path: ColumnPath,
    /// The type of the column or field itself.
    pub(super) stored_type: DataType,
    /// Innermost first.
    pub(super) casts: Vec<DataType>,
}

impl Term {
    pub(super) fn of(expr: &PhysicalExprRef, schema: &Schema) -> Option<Self> {
        if let Some(cast) = expr.downcast_ref::<CastExpr>() {
            return Self::of(cast.expr(), schema)?.cast_to(cast.cast_type());
        }
        if let Some(cast) = expr.downcast_ref::<TryCastExpr>() {
            return Self::of(cast.expr(), schema)?.cast_to(cast.cast_type());
        }
        Some(Self {
            path: path_of(expr)?,
            stored_type: expr.data_type(schema).ok()?,
            casts: Vec::new(),
        })
    }

    pub(super) fn data_type(&self) -> &DataType {
        self.casts.last().unwrap_or(&self.stored_type)
    }

    /// The column, if the term is nothing more than that.
    pub(super) fn as_column(&self) -> Option<usize> {
        (self.path.fields.is_empty() && self.casts.is_empty()).then_some(self.path.column)
    }

    fn cast_to(mut self, target: &DataType) -> Option<Self> {
        let source = self.data_type();
        let keeps_order = (source.is_string() && target.is_string())
            || (source.is_numeric() && target.is_numeric())
            || (is_steady_time(source) && is_steady_time(target));
        self.casts.push(target.clone());
        keeps_order.then_some(self)
    }
}

/// Dates, and timestamps in a zone whose clocks never go back.
fn is_steady_time(data_type: &DataType) -> bool {
    match data_type {
        DataType::Timestamp(_, Some(zone)) => &**zone == "UTC" || zone.starts_with(['+', '-']),
        other => matches!(other, DataType::Date32 | DataType::Timestamp(_, None)),
    }
}

fn path_of(expr: &PhysicalExprRef) -> Option<ColumnPath> {
    if let Some(column) = expr.downcast_ref::<Column>() {
        return Some(ColumnPath::column(column.index()));
    }
    let call = ScalarFunctionExpr::try_downcast_func::<GetFieldFunc>(expr.as_ref())?;
    let (parent, names) = call.args().split_first()?;
    let mut path = path_of(parent)?;
    for name in names {
        let name = name.downcast_ref::<Literal>()?.value().try_as_str()??;
        path.fields.push(name.to_owned());
    }
    Some(path)
}
