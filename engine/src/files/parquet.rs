//! `read_parquet`. The files' columns are matched by name, and their row groups read side by side.

use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array, new_null_array};
use datafusion::arrow::compute::cast as relabel;
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type, Schema, TimeUnit};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::object_store::{OBJECT_STORE_COALESCE_DEFAULT, coalesce_ranges};
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::arrow::{
    ParquetRecordBatchStreamBuilder, ProjectionMask, parquet_to_arrow_schema,
};
use datafusion::parquet::basic::Type as PhysicalType;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::ParquetMetaData;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use sandbar_catalog::InputFile;
use sandbar_catalog::delta::{Calendars, read_metadata};
use sandbar_common::names::{field_type_name, quote_identifier};
use sandbar_common::{Error, Result, bail, error};
use sandbar_sql_ext::loading::{cast, common_field, in_own_layout};
use sandbar_sql_ext::time::{UTC, timestamp_type};

use super::declared::Declarations;
use super::table::{BATCH_ROWS, Decoded, Format, Part};
use super::text::fetch;
use super::values::{Misfit, convert_or_locate, missing};
use super::{Input, column_names, positions};

const FOOTERS_AT_ONCE: usize = 16;

pub(super) struct Parquet {
    input: Arc<Input>,
    /// With whether the type was declared.
    columns: Vec<(FieldRef, bool)>,
    footers: Vec<Footer>,
    /// For each file, where it has each column.
    positions: Vec<Vec<Option<usize>>>,
}

struct Footer {
    metadata: ArrowReaderMetadata,
    calendars: Calendars,
    /// The file's columns, with the types of ours that hold them.
    fields: Vec<Field>,
}

impl Parquet {
    pub async fn open(input: &Arc<Input>, declarations: &Declarations<'_>) -> Result<Self> {
        let loads = stream::iter(input.files.clone()).map(Footer::load);
        let footers: Vec<_> = loads.buffered(FOOTERS_AT_ONCE).try_collect().await?;
        let own = |footer: &Footer| Vec::from_iter(footer.fields.iter().map(|f| f.name().clone()));
        let mut names = Vec::new();
        let named = if input.options.union_by_name {
            footers.len()
        } else {
            1
        };
        for footer in &footers[..named] {
            let new = Vec::from_iter(own(footer).into_iter().filter(|it| !names.contains(it)));
            names.extend(new);
        }
        let files = || footers.iter().zip(&input.files);
        let placed = files().map(|(it, file)| positions(&names, &own(it), file, &input.options));
        let positions = placed.collect::<Result<Vec<_>>>()?;

        let mut columns = Vec::new();
        for (at, declared) in declarations.of_files(&names)?.into_iter().enumerate() {
            if let Some(field) = declared {
                columns.push((Arc::new(field), true));
                continue;
            }
            let mut common = Field::new(&names[at], DataType::Null, true);
            for ((footer, file), positions) in files().zip(&positions) {
                let Some(field) = positions[at].map(|it| &footer.fields[it]) else {
                    continue;
                };
                common = common_field(&common, field).ok_or_else(|| clash(&common, field, file))?;
            }
            columns.push((Arc::new(common), false));
        }
        Ok(Self {
            input: Arc::clone(input),
            columns,
            footers,
            positions,
        })
    }

    /// `batch` has the file's columns at the positions `read`, and starts at this row of the file.
    fn decode(
        &self,
        file: usize,
        (batch, read): (&RecordBatch, &[usize]),
        first_row: usize,
        columns: &[usize],
    ) -> Result<Decoded> {
        let (footer, rows) = (&self.footers[file], batch.num_rows());
        let column = |at: &usize| {
            let (field, is_declared) = &self.columns[*at];
            let values = match self.positions[file][*at] {
                None => Ok(new_null_array(field.data_type(), rows)),
                Some(position) => {
                    let stored = batch.column(read.partition_point(|it| *it < position));
                    convert_or_locate(stored, |values| {
                        let values = prepare(values, &footer.calendars, *is_declared)?;
                        self.convert(&values, &footer.fields[position], field, *is_declared)
                    })
                }
            };
            let values = values.and_then(|values| match field.is_nullable() {
                false if let Some(row) = (0..rows).find(|row| values.is_null(*row)) => {
                    Err(missing(row))
                }
                _ => Ok(values),
            });
            values.map_err(|Misfit { row, cause }| {
                let (location, row) = (&self.input.files[file].location, first_row + row + 1);
                cause.context(format!("{location}, row {row}, column '{}'", field.name()))
            })
        };
        let columns = columns.iter().map(column).collect::<Result<_>>()?;
        Ok(Decoded { columns, rows })
    }

    fn convert(
        &self,
        values: &ArrayRef,
        own: &Field,
        wanted: &Field,
        is_declared: bool,
    ) -> Result<ArrayRef> {
        let (from, to, session) = (own.data_type(), wanted.data_type(), &self.input.session);
        if from != to && !have_same_fields(from, to) {
            let (from, to) = (field_type_name(own), field_type_name(wanted));
            bail!(TypeMismatch, "The fields of {from} are not those of {to}");
        }
        let converted = cast(values, own, wanted, session)?;
        // A cast rounds. Only a float that was asked for is expected to.
        let may_round =
            (from.is_numeric() && to.is_numeric() && !(is_declared && to.is_floating()))
                || (from.is_temporal() && *to == DataType::Date32);
        if from != to && may_round {
            let before = cast(values, own, own, session)?;
            let changed = distinct(&before, &cast(&converted, wanted, own, session)?)?;
            if let Some(row) = changed.values().set_indices().next() {
                let (value, to) = (
                    array_value_to_string(&before, row)?,
                    field_type_name(wanted),
                );
                bail!(
                    InvalidCastArgument,
                    "{value} does not fit {to} without changing"
                );
            }
        }
        Ok(converted)
    }
}

impl Format for Parquet {
    fn fields(&self) -> Vec<FieldRef> {
        let columns = self.columns.iter();
        columns.map(|(field, _)| Arc::clone(field)).collect()
    }

    fn parts(&self) -> Option<Vec<Part>> {
        let parts = self.footers.iter().enumerate().flat_map(|(file, footer)| {
            let row_groups = 0..footer.metadata.metadata().num_row_groups();
            row_groups.map(move |row_group| Part { file, row_group })
        });
        Some(parts.collect())
    }

    fn rows(&self) -> Option<u64> {
        let files = self.footers.iter().map(|it| it.metadata.metadata());
        let rows = files.map(|it| it.file_metadata().num_rows().unsigned_abs());
        Some(rows.fold(0, u64::saturating_add))
    }

    fn read(
        self: Arc<Self>,
        Part { file, row_group }: Part,
        columns: Arc<[usize]>,
        _tasks: usize,
    ) -> BoxStream<'static, Result<Decoded>> {
        let (source, metadata) = (
            Arc::clone(&self.input.files[file]),
            &self.footers[file].metadata,
        );
        let mut read = Vec::from_iter(columns.iter().filter_map(|at| self.positions[file][*at]));
        read.sort_unstable();
        let before = metadata.metadata().row_groups()[..row_group].iter();
        let mut first_row: usize = before.map(|it| it.num_rows().unsigned_abs() as usize).sum();
        let mask = ProjectionMask::roots(metadata.parquet_schema(), read.iter().copied());
        let reader = Reader(Arc::clone(&source));
        let batches = ParquetRecordBatchStreamBuilder::new_with_metadata(reader, metadata.clone())
            .with_projection(mask)
            .with_row_groups(vec![row_group])
            .with_batch_size(BATCH_ROWS)
            .build();
        let batches = futures::future::ready(batches).try_flatten_stream();
        // The library panics on some damaged pages.
        let decoded = AssertUnwindSafe(batches).catch_unwind().map(move |batch| {
            let batch = batch.unwrap_or_else(|_| Err(damaged()));
            let batch = batch.map_err(|cause| unreadable(&source, &cause))?;
            let decoded = self.decode(file, (&batch, &read), first_row, &columns);
            first_row += batch.num_rows();
            decoded
        });
        decoded.boxed()
    }
}

impl Footer {
    async fn load(file: Arc<InputFile>) -> Result<Self> {
        let load = async { Self::new(Reader(Arc::clone(&file)).get_metadata(None).await?) };
        let footer = AssertUnwindSafe(load).catch_unwind().await;
        let footer = footer.unwrap_or_else(|_| Err(damaged()));
        footer.map_err(|cause| unreadable(&file, &cause))
    }

    fn new(metadata: Arc<ParquetMetaData>) -> Result<Self, ParquetError> {
        let calendars = Calendars::of(metadata.file_metadata());
        let descriptor = metadata.file_metadata().schema_descr();
        let schema = parquet_to_arrow_schema(descriptor, None)?;
        let retyped = |retype: fn(&DataType, PhysicalType) -> DataType| {
            let mut leaves = descriptor.columns().iter().map(|leaf| leaf.physical_type());
            let mut next =
                |own: &DataType| retype(own, leaves.next().unwrap_or(PhysicalType::INT64));
            Vec::from_iter(schema.fields().iter().map(|it| with_leaves(it, &mut next)))
        };
        // In nanoseconds, the default, INT96 overflows outside the years 1677 to 2262.
        let decoded = retyped(|own, physical| match (own, physical) {
            (_, PhysicalType::INT96) => timestamp_type(None),
            (DataType::Utf8, _) => DataType::Utf8View,
            _ => own.clone(),
        });
        let held = retyped(|own, physical| match (own, physical) {
            (_, PhysicalType::INT96) => timestamp_type(Some(UTC)),
            (DataType::Timestamp(_, zone), _) => timestamp_type(zone.as_deref()),
            (DataType::UInt64, _) => DataType::Decimal128(20, 0),
            _ => own.clone(),
        });
        let names = column_names(schema.fields().iter().map(|field| field.name().as_str()));
        let fields = held.iter().zip(names);
        let fields = fields.map(|(field, name)| in_own_layout(field).with_name(name));
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(decoded)));
        Ok(Self {
            fields: fields.collect(),
            calendars,
            metadata: ArrowReaderMetadata::try_new(Arc::clone(&metadata), options)?,
        })
    }
}

fn with_leaves(field: &Field, retype: &mut impl FnMut(&DataType) -> DataType) -> Field {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|it| with_leaves(it, retype)).collect())
        }
        DataType::List(item) => DataType::List(with_leaves(item, retype).into()),
        DataType::Map(pair, sorted) => DataType::Map(with_leaves(pair, retype).into(), *sorted),
        leaf => retype(leaf),
    };
    field.clone().with_data_type(data_type)
}

/// A cast matches the fields of rows by position, which here must also be by name.
fn have_same_fields(a: &DataType, b: &DataType) -> bool {
    let inside = |a: &FieldRef, b: &FieldRef| have_same_fields(a.data_type(), b.data_type());
    match (a, b) {
        (DataType::Struct(a), DataType::Struct(b)) => {
            let mut pairs = a.iter().zip(b);
            a.len() == b.len() && pairs.all(|(a, b)| a.name() == b.name() && inside(a, b))
        }
        (DataType::List(a), DataType::List(b)) | (DataType::Map(a, _), DataType::Map(b, _)) => {
            inside(a, b)
        }
        _ => true,
    }
}

/// Puts dates in our calendar, and checks that times lose nothing as microseconds.
fn prepare(values: &ArrayRef, calendars: &Calendars, may_round: bool) -> Result<ArrayRef> {
    use TimeUnit::Nanosecond;
    let data_type = values.data_type();
    if data_type.is_nested() {
        let data = values.to_data();
        let children = data.child_data().iter().cloned().map(make_array);
        let children = children.map(|it| Ok(prepare(&it, calendars, may_round)?.to_data()));
        let children = children.collect::<Result<_>>()?;
        return Ok(make_array(
            data.into_builder().child_data(children).build()?,
        ));
    }
    if matches!(data_type, DataType::Timestamp(Nanosecond, _)) && !may_round {
        let nanos = relabel(values, &DataType::Int64)?;
        let mut nanos = nanos.as_primitive::<Int64Type>().iter().flatten();
        if nanos.any(|nanos| nanos % 1000 != 0) {
            bail!(
                InvalidCastArgument,
                "A timestamp has nanoseconds, and ours keep microseconds. To drop them, declare \
                 the column with types"
            );
        }
    }
    calendars.to_gregorian(values)
}

fn clash(before: &Field, found: &Field, file: &InputFile) -> Error {
    error!(
        TypeMismatch,
        "Column '{}' is {} in {}, and {} in the files before it. Declare one type, as in types \
         => '{} varchar'",
        found.name(),
        field_type_name(found),
        file.location,
        field_type_name(before),
        quote_identifier(found.name())
    )
}

fn damaged() -> ParquetError {
    ParquetError::General("the file is damaged".to_owned())
}

fn unreadable(file: &InputFile, cause: &ParquetError) -> Error {
    let ours = Error::find_in(cause).cloned();
    ours.unwrap_or_else(|| error!(BadFile, "{} is not valid Parquet: {cause}", file.location))
}

struct Reader(Arc<InputFile>);

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        let bytes = fetch(Arc::clone(&self.0), range);
        bytes
            .map_err(|it| ParquetError::External(it.into()))
            .boxed()
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, Result<Vec<Bytes>, ParquetError>> {
        let fetch_all = async move {
            let fetch = |range| fetch(Arc::clone(&self.0), range);
            let bytes = coalesce_ranges(&ranges, fetch, OBJECT_STORE_COALESCE_DEFAULT).await;
            bytes.map_err(|it| ParquetError::External(it.into()))
        };
        fetch_all.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        let size = self.0.meta.size;
        read_metadata(self, size).map_ok(Arc::new).boxed()
    }
}
