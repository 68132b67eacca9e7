//! The eight TPC-H tables.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatchReader;
use arrow::datatypes::{DataType, Field, Schema};
use sandbar_common::cast::cast_batch;
use tpchgen::distribution::Distributions;
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator,
    PartSuppGenerator, RegionGenerator, SupplierGenerator,
};
use tpchgen::text::TextPool;
use tpchgen_arrow::{
    CustomerArrow, LineItemArrow, NationArrow, OrderArrow, PartArrow, PartSuppArrow, RegionArrow,
    SupplierArrow,
};

use super::table::{Layout, Result, Table};

/// The size that the specification gives the text from which comments are cut.
const TEXT_POOL_SIZE: f64 = (300 << 20) as f64;

pub async fn write(folder: &Path, scale: f64) -> Result<()> {
    for (name, batches) in generators(scale) {
        let schema = batches.schema();
        let columns = schema.fields().iter().map(|field| match field.data_type() {
            DataType::Utf8View => Field::new(field.name(), DataType::Utf8, true),
            other => Field::new(field.name(), other.clone(), true),
        });
        let schema = Arc::new(Schema::new(columns.collect::<Vec<_>>()));
        let mut table =
            Table::create(&folder.join(name), schema.clone(), Layout::default()).await?;
        table
            .append(batches.map(|batch| cast_batch(&batch?, &schema)))
            .await?;
    }
    Ok(())
}

fn generators(scale: f64) -> [(&'static str, Box<dyn RecordBatchReader>); 8] {
    static TEXT: OnceLock<TextPool> = OnceLock::new();
    let words = Distributions::static_default();
    // The full pool would take far longer to make than a small warehouse does.
    let text = TEXT.get_or_init(|| TextPool::new((TEXT_POOL_SIZE * scale.min(1.0)) as i32, words));

    let region = RegionGenerator::new_with_distributions_and_text_pool(words, text);
    let nation = NationGenerator::new_with_distributions_and_text_pool(words, text);
    let supplier =
        SupplierGenerator::new_with_distributions_and_text_pool(scale, 1, 1, words, text);
    let customer =
        CustomerGenerator::new_with_distributions_and_text_pool(scale, 1, 1, words, text);
    let part = PartGenerator::new_with_distributions_and_text_pool(scale, 1, 1, words, text);
    let partsupp = PartSuppGenerator::new_with_text_pool(scale, 1, 1, text);
    let orders = OrderGenerator::new_with_distributions_and_text_pool(scale, 1, 1, words, text);
    let lineitem =
        LineItemGenerator::new_with_distributions_and_text_pool(scale, 1, 1, words, text);
    [
        ("region", Box::new(RegionArrow::new(region))),
        ("nation", Box::new(NationArrow::new(nation))),
        ("supplier", Box::new(SupplierArrow::new(supplier))),
        ("customer", Box::new(CustomerArrow::new(customer))),
        ("part", Box::new(PartArrow::new(part))),
        ("partsupp", Box::new(PartSuppArrow::new(partsupp))),
        ("orders", Box::new(OrderArrow::new(orders))),
        ("lineitem", Box::new(LineItemArrow::new(lineitem))),
    ]
}
