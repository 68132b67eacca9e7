//! A small table in memory, whose costly columns are computed only if a query reads them.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use sandbar_common::Result;

type Compute = Box<dyn Fn() -> Result<ArrayRef> + Send + Sync>;

pub(super) struct ComputedTable {
    rows: usize,
    fields: Vec<Field>,
    columns: Vec<Compute>,
}

impl ComputedTable {
    pub(super) fn new(rows: usize) -> Self {
        Self {
            rows,
            fields: Vec::new(),
            columns: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, name: &str, values: impl Array + 'static) {
        let values = arrow::array::make_array(values.into_data());
        self.add_lazy(name, values.data_type().clone(), move || {
            Ok(Arc::clone(&values))
        });
    }

    pub(super) fn add_lazy(
        &mut self,
        name: &str,
        data_type: DataType,
        compute: impl Fn() -> Result<ArrayRef> + Send + Sync + 'static,
    ) {
        self.fields.push(Field::new(name, data_type, true));
        self.columns.push(Box::new(compute));
    }
}

impl fmt::Debug for ComputedTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("ComputedTable").field(&self.fields).finish()
    }
}

#[async_trait]
impl TableProvider for ComputedTable {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(self.fields.clone()))
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let read = projection.map_or_else(|| (0..self.fields.len()).collect(), Vec::clone);
        let schema = Arc::new(self.schema().project(&read)?);
        let columns = read
            .iter()
            .map(|at| self.columns[*at]())
            .collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?;
        Ok(MemorySourceConfig::try_new_exec(
            &[vec![batch]],
            schema,
            None,
        )?)
    }
}
