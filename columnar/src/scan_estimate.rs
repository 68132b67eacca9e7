//! What a table tells the optimizer about a scan of it.

use std::fmt::Debug;
use std::sync::Arc;

#[derive(Debug)]
pub struct ScanEstimate {
    pub table_rows: f64,
    /// The rows of the files that are not pruned.
    pub scanned_rows: f64,
    /// The rows that pass the filters.
    pub rows: f64,
    /// In the order in which they were asked for.
    pub columns: Vec<ColumnEstimate>,
    pub sample: Option<Arc<dyn Sample>>,
}

#[derive(Debug)]
pub struct ColumnEstimate {
    /// In the files that are not pruned.
    pub distinct: f64,
    /// The share of their rows that pass the filters on this column alone.
    pub kept: f64,
    pub null_share: f64,
    /// The least and the greatest value, for a type that is held as integers.
    pub range: Option<(f64, f64)>,
    /// This alone is certain, where it is true.
    pub fits_32_bits: bool,
}

/// Some rows of the table. Columns are positions in [`ScanEstimate::columns`].
pub trait Sample: Debug + Send + Sync {
    /// The distinct combinations of the columns' values in the whole table.
    fn distinct(&self, columns: &[usize]) -> Option<f64>;

    /// The same in the rows that pass the filters.
    fn distinct_passing(&self, columns: &[usize]) -> Option<f64>;

    /// Of the rows that pass the filters, the share whose value lies in `low..=high`.
    fn share_within(&self, column: usize, low: f64, high: f64) -> Option<f64>;
}
