//! A scan on its way to a worker. It carries all that the worker needs of the log, and nothing
//! about files that others read.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use arrow_schema::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;
use itertools::Itertools;
use sandbar_columnar::{ColumnPath, Zones, compact};
use serde::{Deserialize, Serialize};

use super::exec::DeltaScanExec;
use super::metrics::Skipped;
use super::plan::{ScanPlan, Source};
use super::share::Share;
use crate::Catalogs;
use crate::delta::files::{FileSet, FileValues};
use crate::delta::schema::Column;
use crate::delta::wire::{Expressions, FileMessage, RemoteTable, damaged};

#[derive(Serialize, Deserialize)]
pub(in crate::delta) struct ScanMessage {
    table: RemoteTable,
    version: i64,
    schema: SchemaRef,
    sources: Vec<SourceKind>,
    outputs: usize,
    filters: Vec<Vec<u8>>,
    hints: Vec<Vec<u8>>,
    limit: Option<usize>,
    partitions: usize,
    skipped: Skipped,
    files: Vec<FileMessage>,
    share: Share,
    /// In Arrow's stream format, with a row for each file: what each [`SourceKind`] asks for.
    arrays: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
enum SourceKind {
    Stored(Arc<Column>),
    /// A hint reads it, so four arrays hold the files' [`Zones`].
    Bounded(Arc<Column>),
    /// One array holds the values.
    PerFile,
    RowIds,
}

impl ScanMessage {
    pub(in crate::delta) fn of(scan: &DeltaScanExec, codec: &dyn Expressions) -> Result<Self> {
        let plan = &scan.plan;
        let table = RemoteTable::of(&plan.table)?;
        let encode = |all: &[PhysicalExprRef]| -> Result<Vec<_>> {
            all.iter().map(|expr| codec.encode(expr)).collect()
        };
        let (sources, arrays) = describe_sources(plan, &scan.hints)?;
        let positions = plan.selected.values();
        let renumbered = || (0..).zip(positions.iter().copied());
        let cuts = renumbered().filter_map(|(at, old)| Some((at, plan.cut_of(old)?.clone())));
        let by_value =
            renumbered().filter_map(|(at, old)| Some((at, plan.value_cut_of(old)?.clone())));
        let files = plan.selected_files();
        Ok(Self {
            table,
            version: plan.version,
            schema: Arc::clone(&plan.schema),
            sources,
            outputs: plan.output.fields().len(),
            filters: encode(&plan.filters)?,
            hints: encode(&scan.hints)?,
            limit: plan.limit,
            partitions: scan.partitions(),
            skipped: plan.skipped,
            files: files.map(|file| FileMessage::to_read(file)).collect(),
            share: Share {
                cuts: cuts.collect(),
                by_value: by_value.collect(),
                numbers: Some(positions.iter().map(|at| plan.number_of(*at)).collect()),
            },
            arrays: write_arrays(arrays)?,
        })
    }

    pub(in crate::delta) fn into_scan(
        self,
        catalogs: &Catalogs,
        codec: &dyn Expressions,
    ) -> Result<DeltaScanExec> {
        let table = self.table.open(catalogs)?;
        let files = self.files.into_iter().map(|file| file.into_file(&table));
        let mut files = FileSet::new(files.collect::<sandbar_common::Result<_>>()?);
        let sources = restore_sources(self.sources, read_arrays(&self.arrays)?, &mut files)?;
        let schema: &Schema = &self.schema;
        let decode = |all: &[Vec<u8>]| -> Result<Vec<_>> {
            all.iter().map(|expr| codec.decode(expr, schema)).collect()
        };
        let mut plan = ScanPlan {
            table,
            version: self.version,
            schema: Arc::clone(&self.schema),
            sources,
            output: Arc::new(schema.project(&Vec::from_iter(0..self.outputs))?),
            filters: decode(&self.filters)?,
            limit: self.limit,
            selected: UInt32Array::from_iter_values(0..files.files().len() as u32),
            totals: files.totals(),
            files: Arc::new(files),
            skipped: self.skipped,
            share: Some(self.share),
        };
        plan.totals = plan.totals_of(&plan.selected);
        DeltaScanExec::with_partitions(plan, decode(&self.hints)?, self.partitions)
    }
}

fn describe_sources(
    plan: &ScanPlan,
    hints: &[PhysicalExprRef],
) -> Result<(Vec<SourceKind>, Vec<ArrayRef>)> {
    let hinted = hints.iter().flat_map(collect_columns);
    let hinted = hinted.map(|column| column.index()).unique();
    let hinted = hinted.map(ColumnPath::column).collect_vec();
    let bounds = plan.zones(&hinted, &plan.selected)?;
    let (mut kinds, mut arrays) = (Vec::new(), Vec::new());
    for (at, source) in plan.sources.iter().enumerate() {
        kinds.push(match (source, bounds.get(&ColumnPath::column(at))) {
            (Source::Stored(column), None) => SourceKind::Stored(Arc::clone(column)),
            (Source::Stored(column), Some(bounds)) => {
                let zones = bounds.zones.clone();
                arrays.extend([zones.min, zones.max]);
                for flags in [zones.may_have_null, zones.may_have_value] {
                    arrays.push(Arc::new(BooleanArray::from(flags)));
                }
                SourceKind::Bounded(Arc::clone(column))
            }
            (Source::PerFile(all), _) => {
                arrays.push(compact(take(&all.values, &plan.selected, None)?));
                SourceKind::PerFile
            }
            (Source::RowIds, _) => SourceKind::RowIds,
        });
    }
    Ok((kinds, arrays))
}

fn restore_sources(
    kinds: Vec<SourceKind>,
    arrays: Vec<ArrayRef>,
    files: &mut FileSet,
) -> Result<Vec<Source>> {
    let mut arrays = arrays.into_iter();
    let mut next = || arrays.next().ok_or_else(|| damaged("an array is missing"));
    let flags = |array: ArrayRef| {
        let flags = array.as_boolean_opt().map(|it| it.values().clone());
        flags.ok_or_else(|| damaged("an array is not boolean"))
    };
    let mut sources = Vec::new();
    for kind in kinds {
        sources.push(match kind {
            SourceKind::Stored(column) => Source::Stored(column),
            SourceKind::Bounded(column) => {
                let zones = Zones {
                    min: next()?,
                    max: next()?,
                    may_have_null: flags(next()?)?,
                    may_have_value: flags(next()?)?,
                };
                files.set_statistics(vec![Arc::clone(&column)], zones);
                Source::Stored(column)
            }
            SourceKind::PerFile => Source::PerFile(FileValues::new(next()?)?),
            SourceKind::RowIds => Source::RowIds,
        });
    }
    Ok(sources)
}

fn write_arrays(arrays: Vec<ArrayRef>) -> Result<Vec<u8>> {
    if arrays.is_empty() {
        return Ok(Vec::new());
    }
    let columns = arrays.into_iter().map(|array| ("", array, true));
    let batch = RecordBatch::try_from_iter_with_nullable(columns)?;
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(&batch)?;
    Ok(writer.into_inner()?)
}

fn read_arrays(bytes: &[u8]) -> Result<Vec<ArrayRef>> {
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    let batch = StreamReader::try_new(bytes, None)?.next().transpose()?;
    Ok(batch.map(|it| it.columns().to_vec()).unwrap_or_default())
}
