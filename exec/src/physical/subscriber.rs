//! A scan that waits for the values of a join's key.

use std::any::Any;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef};

use crate::wire::{Reader, Writer};

#[derive(Clone, Debug)]
pub(super) struct Subscriber {
    pub column: PhysicalExprRef,
    /// The key's type, or a narrower integer.
    pub data_type: DataType,
    pub schema: SchemaRef,
    /// How many rows the scan expects to return.
    pub rows: Option<usize>,
    pub filter: Arc<DynamicFilterPhysicalExpr>,
}

impl Subscriber {
    pub fn send(&self, condition: PhysicalExprRef) -> Result<()> {
        self.filter.update(condition)
    }

    /// Says that nothing more will be sent.
    pub fn release(&self) {
        self.filter.mark_complete();
    }

    pub fn write(&self, out: &mut Writer) -> Result<()> {
        out.schema(&self.schema)?;
        out.expr(&self.column)?;
        out.optional_number(self.rows);
        out.runtime_filter(&self.filter)
    }

    pub fn read(from: &mut Reader) -> Result<Self> {
        let schema = from.schema()?;
        let column = from.expr(&schema)?;
        Ok(Self {
            data_type: column.data_type(&schema)?,
            rows: from.optional_number()?,
            filter: from.runtime_filter()?,
            column,
            schema,
        })
    }
}

impl Writer<'_> {
    pub(crate) fn runtime_filter(&mut self, filter: &Arc<DynamicFilterPhysicalExpr>) -> Result<()> {
        self.expr(&(Arc::clone(filter) as Arc<dyn PhysicalExpr>))
    }
}

impl Reader<'_> {
    pub(crate) fn runtime_filter(&mut self) -> Result<Arc<DynamicFilterPhysicalExpr>> {
        let filter: Arc<dyn Any + Send + Sync> = self.expr(&Schema::empty())?;
        let filter = filter.downcast();
        filter.map_err(|_| internal_datafusion_err!("A runtime filter arrived as something else"))
    }
}
