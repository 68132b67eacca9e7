//! What a scan will read: its columns, its filters, and the files that those leave.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array};
use arrow::compute::{filter, take};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, Statistics};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};
use foldhash::HashMap;
use sandbar_columnar::{ColumnPath, ColumnSummary, Predicate};

use super::metrics::Skipped;
use super::share::Share;
use crate::delta::files::{ColumnZones, DataFile, FileSet, FileValues, Totals};
use crate::delta::schema::{Column, LeafPath};
use crate::delta::snapshot::Snapshot;
use crate::delta::table::TableAccess;

/// What the optimizer is told that a string or nested value takes.
const GUESSED_WIDTH: usize = 32;

#[derive(Clone, Debug)]
pub(super) enum Source {
    Stored(Arc<Column>),
    PerFile(FileValues),
    RowIds,
}

#[derive(Clone, Debug)]
pub(super) struct ScanPlan {
    pub(super) table: Arc<TableAccess>,
    pub(super) version: i64,
    pub(super) files: Arc<FileSet>,
    /// The output columns, then those that only filters read.
    pub(super) schema: SchemaRef,
    pub(super) sources: Vec<Source>,
    pub(super) output: SchemaRef,
    /// The filters that choosing the files did not settle.
    pub(super) filters: Vec<PhysicalExprRef>,
    /// The query takes no more rows than this.
    pub(super) limit: Option<usize>,
    /// Positions in `files`.
    pub(super) selected: UInt32Array,
    pub(super) totals: Totals,
    /// The files that planning ruled out.
    pub(super) skipped: Skipped,
    /// Set if this is one worker's part of a scan.
    pub(super) share: Option<Share>,
}

impl ScanPlan {
    pub(super) fn new(
        snapshot: &Arc<Snapshot>,
        files: &Arc<FileSet>,
        schema: SchemaRef,
        sources: Vec<Source>,
        outputs: usize,
        filters: &[PhysicalExprRef],
        limit: Option<usize>,
    ) -> Result<Self> {
        let mut plan = Self {
            table: Arc::clone(snapshot.table()),
            version: snapshot.version(),
            files: Arc::clone(files),
            output: Arc::new(schema.project(&Vec::from_iter(0..outputs))?),
            schema,
            sources,
            filters: Vec::new(),
            limit,
            selected: UInt32Array::from_iter_values(0..files.files().len() as u32),
            totals: files.totals(),
            skipped: Skipped::default(),
            share: None,
        };
        if !filters.is_empty() {
            plan.add_filters(filters)?;
        }
        Ok(plan)
    }

    pub(super) fn add_filters(&mut self, filters: &[PhysicalExprRef]) -> Result<()> {
        let (selected, unsettled) = self.settle(filters, self.selected.clone())?;
        self.selected = selected;
        self.filters.extend(unsettled);
        let predicate = Predicate::new(&self.filters, &self.schema);
        self.selected = self.prune(&predicate, &self.selected)?;
        let left = self.totals_of(&self.selected);
        self.skipped.add_difference(self.totals, left);
        self.totals = left;
        Ok(())
    }

    pub(super) fn file(&self, position: u32) -> &Arc<DataFile> {
        &self.files.files()[position as usize]
    }

    pub(super) fn selected_files(&self) -> impl Iterator<Item = &Arc<DataFile>> {
        self.selected.values().iter().map(|at| self.file(*at))
    }

    /// `None` unless the path is to a leaf that data files hold.
    pub(super) fn leaf_path(&self, path: &ColumnPath) -> Option<LeafPath> {
        match &self.sources[path.column] {
            Source::Stored(column) => column.leaf_path(&path.fields),
            Source::PerFile(_) | Source::RowIds => None,
        }
    }

    /// The `candidates` whose statistics and partition values admit a row that passes.
    pub(super) fn prune(
        &self,
        predicate: &Predicate,
        candidates: &UInt32Array,
    ) -> Result<UInt32Array> {
        let zones = self.zones(predicate.prunable_paths(), candidates)?;
        let zones = |path: &ColumnPath| Some(zones.get(path)?.zones.clone());
        let verdicts = predicate.may_match(candidates.len(), &zones);
        keep(candidates, verdicts.into())
    }

    /// Applies the filters that read only values that are the same for a whole file. Returns the
    /// files that pass, and the other filters.
    pub(super) fn settle(
        &self,
        filters: &[PhysicalExprRef],
        mut files: UInt32Array,
    ) -> Result<(UInt32Array, Vec<PhysicalExprRef>)> {
        let mut unsettled = Vec::new();
        for filter in filters.iter().flat_map(split_conjunction) {
            let values = collect_columns(filter).into_iter().map(|column| {
                let Source::PerFile(per_file) = &self.sources[column.index()] else {
                    return None;
                };
                Some((column.index(), &per_file.values))
            });
            // A filter may fail on a file that another would have emptied, so rows decide then.
            let verdicts = values
                .collect::<Option<HashMap<_, _>>>()
                .and_then(|values| {
                    let predicate = Predicate::new(std::slice::from_ref(filter), &self.schema);
                    let column = |at| -> Result<ArrayRef> {
                        let all = values[&at];
                        Ok(match files.len() == all.len() {
                            true => Arc::clone(all),
                            false => take(all, &files, None)?,
                        })
                    };
                    predicate.evaluate(files.len(), column).ok()
                });
            match verdicts {
                Some(verdicts) => files = keep(&files, verdicts.into())?,
                None => unsettled.push(Arc::clone(filter)),
            }
        }
        Ok((files, unsettled))
    }

    pub(super) fn zones<'a>(
        &self,
        paths: impl IntoIterator<Item = &'a ColumnPath>,
        files: &UInt32Array,
    ) -> Result<HashMap<&'a ColumnPath, Arc<ColumnZones>>> {
        let mut zones = HashMap::default();
        let (mut stored, mut leaves) = (Vec::new(), Vec::new());
        for path in paths {
            if let Some(leaf) = self.leaf_path(path) {
                stored.push(path);
                leaves.push(leaf);
            } else if let Source::PerFile(per_file) = &self.sources[path.column] {
                zones.insert(path, per_file.zones.of_files(files)?);
            }
        }
        let scope = self.selected.len().max(files.len());
        let statistics = self.files.statistics(&leaves, files, scope)?;
        zones.extend(stored.into_iter().zip(statistics));
        Ok(zones)
    }

    /// For each column, its bounds over the selected files.
    pub(super) fn summaries(&self) -> Result<Vec<ColumnSummary>> {
        let has_useful_bounds = |at: &usize| {
            let data_type = self.schema.field(*at).data_type();
            data_type.is_integer() || data_type.is_decimal() || data_type.is_temporal()
        };
        let paths: Vec<_> = (0..self.sources.len()).filter(has_useful_bounds).collect();
        let paths: Vec<_> = paths.into_iter().map(ColumnPath::column).collect();
        let mut summaries = vec![ColumnSummary::default(); self.sources.len()];
        for (path, zones) in self.zones(&paths, &self.selected)? {
            summaries[path.column] = zones.summary().clone();
        }
        Ok(summaries)
    }

    /// Only the row count is ever exact. DataFusion would put exact bounds in place of the values,
    /// and the log's bounds merely enclose them.
    pub(super) fn statistics(&self) -> Result<Statistics> {
        // A share is made when planning is over.
        if !self.table.options.use_statistics_for_planning || self.share.is_some() {
            return Ok(Statistics::new_unknown(&self.output));
        }
        let summaries = self.summaries()?;
        let selected = self.totals.rows as usize;
        let is_exact = self.filters.is_empty() && self.totals.rows_are_exact;
        let num_rows = if is_exact || self.totals.files == 0 {
            Precision::Exact(selected)
        } else {
            let predicate = Predicate::new(&self.filters, &self.schema);
            let share = predicate.selectivity(selected, &summaries);
            Precision::Inexact(((selected as f64 * share) as usize).max(1))
        };
        let rows = num_rows.get_value().copied().unwrap_or_default();
        let width = |data_type: &DataType| data_type.primitive_width().unwrap_or(GUESSED_WIDTH);
        let columns = self
            .output
            .fields()
            .iter()
            .zip(summaries)
            .map(|(field, summary)| {
                let (min, max) = summary.bounds.unzip();
                ColumnStatistics {
                    min_value: min.map_or(Precision::Absent, Precision::Inexact),
                    max_value: max.map_or(Precision::Absent, Precision::Inexact),
                    byte_size: Precision::Inexact(rows.saturating_mul(width(field.data_type()))),
                    ..ColumnStatistics::new_unknown()
                }
            });
        let row_width: usize = self
            .output
            .fields()
            .iter()
            .map(|f| width(f.data_type()))
            .sum();
        Ok(Statistics {
            num_rows,
            total_byte_size: Precision::Inexact(rows.saturating_mul(row_width)),
            column_statistics: columns.collect(),
        })
    }
}

fn keep(files: &UInt32Array, verdicts: BooleanArray) -> Result<UInt32Array> {
    Ok(filter(files, &verdicts)?.to_data().into())
}
