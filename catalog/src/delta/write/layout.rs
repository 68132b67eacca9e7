//! A table's columns as data files hold them: under their physical names and ids, and without the
//! partition columns.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use delta_kernel::schema::{self as delta, StructField};
use delta_kernel::table_features::ColumnMappingMode;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use sandbar_common::cast::cast_exactly;
use sandbar_common::{Result, bail};

use crate::delta::schema::leaf_type;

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
        delta::DataType::Variant(_) => {
            bail!(
                NotSupported,
                "Column {name} has type variant, which cannot be written"
            )
        }
    })
}

/// The same values as `wanted`. The fields of a struct go by position, whatever their names.
pub(super) fn conform(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    let given = array.data_type();
    Ok(match (given, wanted) {
        _ if given == wanted => Arc::clone(array),
        (DataType::Null, _) | (_, DataType::Null) if array.logical_null_count() == array.len() => {
            new_null_array(wanted, array.len())
        }
        (DataType::Struct(from), DataType::Struct(fields)) if from.len() == fields.len() => {
            let children = array.as_struct().columns().iter().zip(fields);
            let children = children.map(|(child, field)| conform(child, field.data_type()));
            Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                children.collect::<Result<_>>()?,
                array.nulls().cloned(),
                array.len(),
            )?)
        }
        (DataType::List(_), DataType::List(item)) => {
            let list = array.as_list::<i32>();
            let items = conform(list.values(), item.data_type())?;
            let (offsets, nulls) = (list.offsets().clone(), array.nulls().cloned());
            Arc::new(ListArray::try_new(Arc::clone(item), offsets, items, nulls)?)
        }
        (DataType::LargeList(item) | DataType::FixedSizeList(item, _), DataType::List(_)) => {
            conform(
                &cast_exactly(array, &DataType::List(Arc::clone(item)))?,
                wanted,
            )?
        }
        (DataType::Map(..), DataType::Map(entry, _)) => {
            let map = array.as_map();
            let entries: ArrayRef = Arc::new(map.entries().clone());
            let entries = conform(&entries, entry.data_type())?.as_struct().clone();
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
