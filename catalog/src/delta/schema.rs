//! A table's columns: the Arrow type that queries see, and how to find each in a data file.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use delta_kernel::schema::{self as delta, DecimalType, MetadataValue, PrimitiveType, StructField};
use delta_kernel::table_configuration::TableConfiguration;
use delta_kernel::table_features::ColumnMappingMode;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use sandbar_common::{Result, bail, error};
use serde::{Deserialize, Serialize};

use super::commit::tracking_column_names;
use super::variant;

#[derive(Debug)]
pub(super) struct TableSchema {
    pub(super) declared: SchemaRef,
    pub(super) columns: Vec<Arc<Column>>,
    /// Positions in `columns`, in the table's order of partitioning.
    pub(super) partitioned_by: Vec<usize>,
    /// Each column that has a variant in it, by position, with the variants as bytes.
    pub(super) verbatim: Vec<(usize, Arc<Column>)>,
    /// With row tracking, where files keep the ids and commit versions of rows that have moved.
    pub(super) tracking: Option<[Arc<Column>; 2]>,
}

/// A column, or anything nested in one.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Column {
    /// Always nullable: writers have stored NULLs under `NOT NULL`, and other readers return them.
    pub(super) field: FieldRef,
    /// The name in data files, statistics and partition values.
    pub(super) physical_name: String,
    /// Set when columns are mapped by id.
    field_id: Option<i64>,
    pub(super) nesting: Nesting,
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Nesting {
    Leaf,
    /// Read as JSON text, or as [`variant::stored_type`].
    Variant,
    Struct(Vec<Arc<Column>>),
    List(Box<Column>),
    Map(Box<[Column; 2]>),
}

/// A column followed by the struct fields that lead to a leaf.
pub(super) type LeafPath = Vec<Arc<Column>>;

pub(super) fn instant_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// Text that Arrow's canonical extension marks as JSON.
pub(super) fn json_field(name: &str, text: DataType) -> Field {
    Field::new(name, text, true).with_metadata(HashMap::from([
        ("ARROW:extension:name".to_owned(), "arrow.json".to_owned()),
        ("ARROW:extension:metadata".to_owned(), String::new()),
    ]))
}

/// How the fields of a table are read.
#[derive(Clone, Copy)]
struct Reading {
    mapping: ColumnMappingMode,
    is_verbatim: bool,
}

impl TableSchema {
    pub(super) fn new(table: &TableConfiguration) -> Result<Self> {
        let reading = |is_verbatim| Reading {
            mapping: table.column_mapping_mode(),
            is_verbatim,
        };
        let (mut columns, mut declared, mut verbatim) = (Vec::new(), Vec::new(), Vec::new());
        for field in table.logical_schema().fields() {
            let column = Column::of_field(field, reading(false), DataType::Utf8View)?;
            if column.has_variant() {
                let column = Column::of_field(field, reading(true), DataType::Utf8View)?;
                verbatim.push((columns.len(), column.out_of_reach(columns.len())));
            }
            let mut metadata = column.field.metadata().clone();
            if let Some(MetadataValue::String(comment)) = field.metadata.get("comment") {
                metadata.insert("comment".to_owned(), comment.clone());
            }
            let shown = Field::clone(&column.field).with_metadata(metadata);
            declared.push(shown.with_nullable(field.nullable));
            columns.push(Arc::new(column));
        }
        let position = |name: &String| {
            let lower = name.to_lowercase();
            let found = columns.iter().position(|c| *c.field.name() == lower);
            found
                .ok_or_else(|| error!(InvalidTable, "partition column {name} is not in the schema"))
        };
        let partitioned_by = table.metadata().partition_columns().iter().map(position);
        let tracking = tracking_column_names(table).map(|[id, version]| {
            [(id, "ROW_ID"), (version, "ROW_VERSION")]
                .map(|(name, role)| Column::unmapped(name, DataType::Int64).out_of_reach(role))
        });
        Ok(Self {
            verbatim,
            tracking,
            partitioned_by: partitioned_by.collect::<Result<_>>()?,
            declared: Arc::new(Schema::new(declared)),
            columns,
        })
    }

    /// What an update passes on beside a row's new values. The row's id comes last.
    pub(super) fn carried(&self) -> impl Iterator<Item = &Arc<Column>> {
        let verbatim = self.verbatim.iter().map(|(_, column)| column);
        verbatim.chain(self.tracking.iter().map(|[id, _]| id))
    }

    pub(super) fn partition_columns(&self) -> impl Iterator<Item = &Arc<Column>> {
        self.partitioned_by.iter().map(|at| &self.columns[*at])
    }
}

impl Column {
    /// A column of a simple type that files hold under this very name.
    pub(super) fn unmapped(name: &str, data_type: DataType) -> Self {
        Self {
            field: Arc::new(Field::new(name, data_type, true)),
            physical_name: name.to_owned(),
            field_id: None,
            nesting: Nesting::Leaf,
        }
    }

    /// Under a name in upper case, which no statement can spell.
    fn out_of_reach(self, role: impl std::fmt::Display) -> Arc<Self> {
        let field = Field::new(format!("$KEPT_{role}"), self.data_type().clone(), true);
        let field = Arc::new(field);
        Arc::new(Self { field, ..self })
    }

    fn has_variant(&self) -> bool {
        match &self.nesting {
            Nesting::Leaf => false,
            Nesting::Variant => true,
            Nesting::Struct(children) => children.iter().any(|child| child.has_variant()),
            Nesting::List(item) => item.has_variant(),
            Nesting::Map(parts) => parts.iter().any(Self::has_variant),
        }
    }

    pub(super) fn data_type(&self) -> &DataType {
        self.field.data_type()
    }

    /// Where this column is among a data file's `fields`; `None` if it was added later.
    pub(super) fn position_in(&self, fields: &Fields) -> Option<usize> {
        let id_of = |field: &FieldRef| {
            let id = field.metadata().get(PARQUET_FIELD_ID_META_KEY)?;
            id.parse::<i64>().ok()
        };
        if self.field_id.is_some() && fields.iter().any(|field| id_of(field).is_some()) {
            return fields.iter().position(|f| id_of(f) == self.field_id);
        }
        self.position_by_name(fields.iter().map(|field| field.name().as_str()))
    }

    /// Delta's names ignore case, but an exact match comes first.
    pub(super) fn position_by_name<'a>(
        &self,
        mut names: impl Iterator<Item = &'a str> + Clone,
    ) -> Option<usize> {
        let exact = names.clone().position(|name| name == self.physical_name);
        exact.or_else(|| {
            let lower = self.physical_name.to_lowercase();
            names.position(|name| name.to_lowercase() == lower)
        })
    }

    /// The way down through these struct fields, if it ends at a leaf.
    pub(super) fn leaf_path(self: &Arc<Self>, fields: &[String]) -> Option<LeafPath> {
        let mut path = vec![Arc::clone(self)];
        for name in fields {
            let Nesting::Struct(children) = &path.last()?.nesting else {
                return None;
            };
            let child = children.iter().find(|child| child.field.name() == name)?;
            path.push(Arc::clone(child));
        }
        (path.last()?.nesting == Nesting::Leaf).then_some(path)
    }

    fn of_field(field: &StructField, reading: Reading, text: DataType) -> Result<Self> {
        let name = field.name.to_lowercase();
        let by_id = reading.mapping == ColumnMappingMode::Id;
        Ok(Self {
            physical_name: field.physical_name(reading.mapping).to_owned(),
            field_id: field.column_mapping_id().filter(|_| by_id),
            ..Self::of_type(&name, &field.data_type, reading, text)?
        })
    }

    /// `text` is the type for strings: views at the top level, where they are filtered and joined.
    fn of_type(
        name: &str,
        data_type: &delta::DataType,
        reading: Reading,
        text: DataType,
    ) -> Result<Self> {
        let nested = |name, data_type| Self::of_type(name, data_type, reading, DataType::Utf8);
        let (data_type, nesting) = match data_type {
            delta::DataType::Primitive(primitive) => {
                (leaf_type(name, primitive, text)?, Nesting::Leaf)
            }
            delta::DataType::Variant(_) if reading.is_verbatim => {
                (variant::stored_type(), Nesting::Variant)
            }
            delta::DataType::Variant(_) => (text, Nesting::Variant),
            delta::DataType::Struct(fields) => {
                let child = |field| Self::of_field(field, reading, DataType::Utf8).map(Arc::new);
                let children = fields.fields().map(child).collect::<Result<Vec<_>>>()?;
                let fields = children.iter().map(|child| Arc::clone(&child.field));
                (
                    DataType::Struct(fields.collect()),
                    Nesting::Struct(children),
                )
            }
            delta::DataType::Array(array) => {
                let item = nested(Field::LIST_FIELD_DEFAULT_NAME, &array.element_type)?;
                let data_type = DataType::List(Arc::clone(&item.field));
                (data_type, Nesting::List(Box::new(item)))
            }
            delta::DataType::Map(map) => {
                let (key, value) = (
                    nested("key", &map.key_type)?,
                    nested("value", &map.value_type)?,
                );
                let key_field = Field::clone(&key.field).with_nullable(false);
                let entry = Fields::from([Arc::new(key_field), Arc::clone(&value.field)]);
                let entries = Field::new("entries", DataType::Struct(entry), false);
                let data_type = DataType::Map(Arc::new(entries), false);
                (data_type, Nesting::Map(Box::new([key, value])))
            }
        };
        let field = match nesting {
            Nesting::Variant if !reading.is_verbatim => json_field(name, data_type),
            _ => Field::new(name, data_type, true),
        };
        Ok(Self {
            field: Arc::new(field),
            physical_name: name.to_owned(),
            field_id: None,
            nesting,
        })
    }
}

pub(super) fn leaf_type(name: &str, primitive: &PrimitiveType, text: DataType) -> Result<DataType> {
    Ok(match primitive {
        PrimitiveType::String => text,
        PrimitiveType::Long => DataType::Int64,
        PrimitiveType::Integer => DataType::Int32,
        PrimitiveType::Short => DataType::Int16,
        PrimitiveType::Byte => DataType::Int8,
        PrimitiveType::Float => DataType::Float32,
        PrimitiveType::Double => DataType::Float64,
        PrimitiveType::Boolean => DataType::Boolean,
        PrimitiveType::Binary => DataType::Binary,
        PrimitiveType::Date => DataType::Date32,
        PrimitiveType::Timestamp => instant_type(),
        PrimitiveType::TimestampNtz => DataType::Timestamp(TimeUnit::Microsecond, None),
        PrimitiveType::Void => DataType::Null,
        PrimitiveType::Decimal(decimal) => {
            DataType::Decimal128(decimal.precision(), decimal.scale() as i8)
        }
        other => bail!(
            NotSupported,
            "column {name} has type {other}, which is not supported"
        ),
    })
}

/// The same type, or a widening that keeps every value.
pub(super) fn widens(old: &PrimitiveType, new: &PrimitiveType) -> bool {
    use PrimitiveType::{Byte, Date, Decimal, Double, Float, Integer, Long, Short, TimestampNtz};
    let whole_digits = |decimal: &DecimalType| decimal.precision() - decimal.scale();
    match (old, new) {
        (Byte, Short) | (Byte | Short, Integer) | (Byte | Short | Integer, Long) => true,
        (Byte | Short | Integer | Float, Double) | (Date, TimestampNtz) => true,
        (Byte, Decimal(new)) => whole_digits(new) >= 3,
        (Short, Decimal(new)) => whole_digits(new) >= 5,
        (Integer, Decimal(new)) => whole_digits(new) >= 10,
        (Long, Decimal(new)) => whole_digits(new) >= 19,
        (Decimal(old), Decimal(new)) => {
            new.scale() >= old.scale() && whole_digits(new) >= whole_digits(old)
        }
        _ => old == new,
    }
}
