//! A table's columns as data files hold them: under their physical names and ids, and mostly
//! without the partition columns.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array, new_null_array,
};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use delta_kernel::schema::{self as delta, StructField};
use delta_kernel::table_configuration::TableConfiguration;
use delta_kernel::table_features::{ColumnMappingMode, TableFeature};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use sandbar_common::cast::cast_exactly;
use sandbar_common::{Result, bail};

use crate::delta::schema::{TableSchema, leaf_type};
use crate::delta::snapshot::Snapshot;
use crate::delta::variant;

/// The table's columns that files hold. One of type `void` has no values to store.
pub(in crate::delta) fn stored_positions(snapshot: &Snapshot) -> Vec<usize> {
    let table = snapshot.kernel().table_configuration();
    positions_in_files(table, snapshot.table_schema())
}

pub(super) fn positions_in_files(table: &TableConfiguration, schema: &TableSchema) -> Vec<usize> {
    let mut stored = Vec::from_iter(0..schema.columns.len());
    stored.retain(|at| !schema.partitioned_by.contains(at));
    if table.is_feature_supported(&TableFeature::MaterializePartitionColumns) {
        stored.extend(&schema.partitioned_by);
    }
    stored.retain(|at| *schema.columns[*at].data_type() != DataType::Null);
    stored
}

/// `text` is the type for strings, which is the scan's, so that copying a file converts nothing.
pub(super) fn stored_field(
    field: &StructField,
    mode: ColumnMappingMode,
    text: DataType,
) -> Result<Field> {
    let data_type = stored_type(&field.name, &field.data_type, mode, text)?;
    let id = field.column_mapping_id();
    let id = id.filter(|_| mode != ColumnMappingMode::None);
    let id = id.map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string()));
    Ok(
        Field::new(field.physical_name(mode), data_type, true)
            .with_metadata(HashMap::from_iter(id)),
    )
}

/// The parts of lists and maps have the names that Parquet's specification asks for.
fn stored_type(
    name: &str,
    data_type: &delta::DataType,
    mode: ColumnMappingMode,
    text: DataType,
) -> Result<DataType> {
    let part = |part: &str, data_type: &delta::DataType, nullable: bool| -> Result<FieldRef> {
        let data_type = stored_type(name, data_type, mode, DataType::Utf8)?;
        Ok(Arc::new(Field::new(part, data_type, nullable)))
    };
    Ok(match data_type {
        delta::DataType::Primitive(primitive) => leaf_type(name, primitive, text)?,
        delta::DataType::Struct(fields) => {
            let fields = fields.fields();
            let fields = fields.map(|field| stored_field(field, mode, DataType::Utf8));
            DataType::Struct(fields.collect::<Result<Vec<_>>>()?.into())
        }
        delta::DataType::Array(array) => {
            DataType::List(part("element", &array.element_type, true)?)
        }
        delta::DataType::Map(map) => {
            let entry = Fields::from([
                part("key", &map.key_type, false)?,
                part("value", &map.value_type, true)?,
            ]);
            let entries = Field::new("key_value", DataType::Struct(entry), false);
            DataType::Map(Arc::new(entries), false)
        }
        delta::DataType::Variant(_) => variant::stored_type(),
    })
}

/// The same values as `wanted`. The fields of a struct go by position, whatever their names.
pub(super) fn conform(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    conform_update(array, wanted, None)
}

/// The same for new values, whose variants stay those of `old` where their JSON is. `old` is of
/// type `wanted`.
pub(super) fn conform_update(
    array: &ArrayRef,
    wanted: &DataType,
    old: Option<&ArrayRef>,
) -> Result<ArrayRef> {
    let given = array.data_type();
    Ok(match (given, wanted) {
        _ if given == wanted => Arc::clone(array),
        (DataType::Null, _) | (_, DataType::Null) if array.logical_null_count() == array.len() => {
            new_null_array(wanted, array.len())
        }
        (_, DataType::Struct(_)) if given.is_string() && *wanted == variant::stored_type() => {
            variant::from_json(array, old)?
        }
        (DataType::Struct(from), DataType::Struct(fields)) if from.len() == fields.len() => {
            let children = array.as_struct().columns().iter().zip(fields);
            let children = children.enumerate().map(|(at, (child, field))| {
                let old = old.map(|old| old.as_struct().column(at));
                conform_update(child, field.data_type(), old)
            });
            Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                children.collect::<Result<_>>()?,
                array.nulls().cloned(),
                array.len(),
            )?)
        }
        (DataType::List(_), DataType::List(item)) => {
            let list = array.as_list::<i32>();
            let old = old.map(|old| {
                let (old, count) = (old.as_list::<i32>(), list.values().len());
                align(old.values(), old.offsets(), list.offsets(), count)
            });
            let items = conform_update(list.values(), item.data_type(), old.transpose()?.as_ref())?;
            let (offsets, nulls) = (list.offsets().clone(), array.nulls().cloned());
            Arc::new(ListArray::try_new(Arc::clone(item), offsets, items, nulls)?)
        }
        (DataType::LargeList(item) | DataType::FixedSizeList(item, _), DataType::List(_)) => {
            let list = cast_exactly(array, &DataType::List(Arc::clone(item)))?;
            conform_update(&list, wanted, old)?
        }
        (DataType::Map(..), DataType::Map(entry, _)) => {
            let map = array.as_map();
            let entries: ArrayRef = Arc::new(map.entries().clone());
            let old = old.map(|old| old.as_map());
            let old =
                old.map(|old| align(old.entries(), old.offsets(), map.offsets(), entries.len()));
            let entries = conform_update(&entries, entry.data_type(), old.transpose()?.as_ref())?;
            let entries = entries.as_struct().clone();
            let (offsets, nulls) = (map.offsets().clone(), array.nulls().cloned());
            let map = MapArray::try_new(Arc::clone(entry), offsets, entries, nulls, false);
            Arc::new(map?)
        }
        _ if given.is_nested() || wanted.is_nested() => {
            bail!(TypeMismatch, "Cannot store {given} as {wanted}")
        }
        _ => cast_exactly(array, wanted)?,
    })
}

/// For each of the `count` items of new lists, the item in the same place of the row's old list.
fn align(items: &dyn Array, old: &[i32], new: &[i32], count: usize) -> Result<ArrayRef> {
    let mut positions = vec![None; count];
    for (old, new) in old.windows(2).zip(new.windows(2)) {
        for (from, to) in (old[0]..old[1]).zip(new[0]..new[1]) {
            positions[to as usize] = Some(from as u32);
        }
    }
    Ok(take(items, &UInt32Array::from(positions), None)?)
}
