//! Trino's table properties and ours, and the Delta keys that they stand for.

use std::collections::BTreeMap;

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use sandbar_catalog::delta::Snapshot;
use sandbar_common::names::quote_string;
use sandbar_common::{Error, Result, bail, error};
use sandbar_sql_ext::ddl::Property;

use crate::run::Request;
use crate::run::arguments::texts;

pub(super) const CONSTRAINT_PREFIX: &str = "delta.constraints.";
const CLUSTERED_BY: &str = "clustered_by";
const EXTRA: &str = "extra_properties";
const LOCATION: &str = "location";
const PARTITIONED_BY: &str = "partitioned_by";

/// Keys that record a table's own past, in lower case. No other table can share them.
const BOOKKEEPING: [&str; 5] = [
    "delta.columnmapping.maxcolumnid",
    "delta.incommittimestampenablement",
    "delta.requirecheckpointprotection",
    "delta.rowtracking.materialized",
    "io.unitycatalog.tableid",
];

#[derive(Clone, Copy)]
enum Kind {
    Flag,
    Count,
    Mode,
}

const NAMED: [(&str, &str, Kind); 6] = [
    ("auto_optimize", "sandbar.autoOptimize", Kind::Flag),
    ("auto_vacuum", "sandbar.autoVacuum", Kind::Flag),
    (
        "change_data_feed_enabled",
        "delta.enableChangeDataFeed",
        Kind::Flag,
    ),
    (
        "checkpoint_interval",
        "delta.checkpointInterval",
        Kind::Count,
    ),
    (
        "column_mapping_mode",
        "delta.columnMapping.mode",
        Kind::Mode,
    ),
    (
        "deletion_vectors_enabled",
        "delta.enableDeletionVectors",
        Kind::Flag,
    ),
];

/// What a statement sets.
#[derive(Default)]
pub(super) struct Given {
    pub location: Option<String>,
    pub partitioned_by: Option<Vec<String>>,
    pub clustered_by: Option<Vec<Vec<String>>>,
    /// `None` is `DEFAULT`.
    pub delta: BTreeMap<String, Option<String>>,
}

impl Request {
    pub(super) fn properties(&self, properties: &[Property]) -> Result<Given> {
        let mut given = Given::default();
        for property in properties {
            match property {
                Property::Location(location) => given.locate(location.clone())?,
                Property::PartitionedBy(columns) => given.partition(columns)?,
                Property::ClusteredBy(columns) => given.cluster(columns.clone())?,
                Property::Delta(key, value) => given.set(key, Some(value.clone()))?,
                Property::Named(name, None) => given.set_named(name, None)?,
                Property::Named(name, Some(value)) => {
                    given.set_named(name, self.evaluate(value)?)?
                }
            }
        }
        Ok(given)
    }
}

impl Given {
    fn set_named(&mut self, name: &str, value: Option<ScalarValue>) -> Result<()> {
        let invalid = |wanted: &str| {
            error!(
                InvalidTableProperty,
                "Table property '{name}' must be {wanted}"
            )
        };
        if let Some((_, key, kind)) = NAMED.iter().find(|(known, ..)| *known == name) {
            let text = value.map(|value| kind.stored(&value).ok_or_else(|| invalid(kind.wanted())));
            return self.set(key, text.transpose()?);
        }
        match (name, value) {
            (LOCATION | PARTITIONED_BY | EXTRA, None) => Ok(()),
            (LOCATION, Some(value)) => match value.try_as_str().flatten() {
                Some(location) => self.locate(location.to_owned()),
                None => Err(invalid("a string")),
            },
            (CLUSTERED_BY, None) => self.cluster(Vec::new()),
            (PARTITIONED_BY | CLUSTERED_BY, Some(value)) => {
                let columns = match value {
                    ScalarValue::List(list) if list.is_valid(0) => texts(&list.value(0)),
                    _ => None,
                };
                let columns = columns.ok_or_else(|| invalid("an array, such as ARRAY['day']"))?;
                match name {
                    PARTITIONED_BY => self.partition(&columns),
                    _ => self.cluster(columns.into_iter().map(|name| vec![name]).collect()),
                }
            }
            (EXTRA, Some(value)) => {
                let entries = match value {
                    ScalarValue::Map(map) if map.is_valid(0) => {
                        let entries = map.value(0);
                        texts(entries.column(0)).zip(texts(entries.column(1)))
                    }
                    _ => None,
                };
                let (keys, values) = entries
                    .ok_or_else(|| invalid("a map, such as MAP(ARRAY['key'], ARRAY['value'])"))?;
                let mut entries = keys.iter().zip(values);
                entries.try_for_each(|(key, value)| self.set(key, Some(value)))
            }
            _ => {
                let named = NAMED.map(|(name, ..)| name).join(", ");
                bail!(
                    InvalidTableProperty,
                    "Table property '{name}' does not exist. There are {named}, {CLUSTERED_BY}, \
                     {EXTRA}, {LOCATION} and {PARTITIONED_BY}"
                )
            }
        }
    }

    fn set(&mut self, key: &str, value: Option<String>) -> Result<()> {
        ensure_not_constraint(key)?;
        match self.delta.insert(key.to_owned(), value) {
            Some(_) => Err(twice(key)),
            None => Ok(()),
        }
    }

    fn locate(&mut self, location: String) -> Result<()> {
        if location.trim().is_empty() {
            bail!(InvalidTableProperty, "A table's location cannot be empty");
        }
        let earlier = self.location.replace(location);
        earlier.map_or(Ok(()), |_| Err(twice(LOCATION)))
    }

    fn cluster(&mut self, columns: Vec<Vec<String>>) -> Result<()> {
        let earlier = self.clustered_by.replace(columns);
        earlier.map_or(Ok(()), |_| Err(twice(CLUSTERED_BY)))
    }

    fn partition(&mut self, columns: &[String]) -> Result<()> {
        let columns = columns.iter().map(|name| name.to_lowercase()).collect();
        let earlier = self.partitioned_by.replace(columns);
        earlier.map_or(Ok(()), |_| Err(twice(PARTITIONED_BY)))
    }
}

impl Kind {
    fn wanted(self) -> &'static str {
        match self {
            Self::Flag => "true or false",
            Self::Count => "a positive integer",
            Self::Mode => "'NONE', 'NAME' or 'ID'",
        }
    }

    fn stored(self, value: &ScalarValue) -> Option<String> {
        let data_type = value.data_type();
        let has_type = match self {
            Self::Flag => data_type == DataType::Boolean,
            Self::Count => data_type.is_integer(),
            Self::Mode => data_type.is_string(),
        };
        let text = value.to_string().to_lowercase();
        (has_type && self.literal(&text).is_some()).then_some(text)
    }

    /// `None` if the text is no value of this kind.
    fn literal(self, stored: &str) -> Option<String> {
        let text = stored.to_lowercase();
        match (self, text.as_str()) {
            (Self::Flag, "true" | "false") => Some(text),
            (Self::Count, _) => text.parse().is_ok_and(|it: i32| it > 0).then_some(text),
            (Self::Mode, "none" | "name" | "id") => Some(quote_string(&text.to_uppercase())),
            _ => None,
        }
    }
}

/// As a property, a constraint would not be checked against the rows that are there.
pub(super) fn ensure_not_constraint(key: &str) -> Result<()> {
    if key.to_lowercase().starts_with(CONSTRAINT_PREFIX) {
        bail!(
            InvalidTableProperty,
            "'{key}' is a constraint. Use CONSTRAINT ... CHECK, or DROP CONSTRAINT"
        );
    }
    Ok(())
}

/// The keys that somebody set, apart from the constraints.
pub(super) fn chosen_properties(snapshot: &Snapshot) -> BTreeMap<String, String> {
    let is_chosen = |key: &str| {
        let mut internal = BOOKKEEPING.iter().chain([&CONSTRAINT_PREFIX]);
        !internal.any(|prefix| key.to_lowercase().starts_with(prefix))
    };
    let all = snapshot.configuration().clone().into_iter();
    all.filter(|(key, _)| is_chosen(key)).collect()
}

/// Each of the table's properties as `name = value`, in the order of their names.
pub(crate) fn written(
    snapshot: &Snapshot,
    location: &str,
    clustering: &[Vec<String>],
) -> Vec<String> {
    let mut others = chosen_properties(snapshot);
    let mut values = BTreeMap::from([(LOCATION, quote_string(location))]);
    for (name, key, kind) in NAMED {
        let value = others.remove(key).and_then(|text| kind.literal(&text));
        values.extend(value.filter(|it| it != "'NONE'").map(|it| (name, it)));
    }
    let partitions = snapshot.partition_columns();
    if !partitions.is_empty() {
        values.insert(PARTITIONED_BY, array(&partitions));
    }
    if !clustering.is_empty() {
        let names = Vec::from_iter(clustering.iter().map(|path| path.join(".").to_lowercase()));
        values.insert(CLUSTERED_BY, array(&names));
    }
    if !others.is_empty() {
        let (keys, texts) = (array(others.keys()), array(others.values()));
        values.insert(EXTRA, format!("MAP({keys}, {texts})"));
    }
    let property = |(name, value)| format!("{name} = {value}");
    values.into_iter().map(property).collect()
}

fn array<'a>(texts: impl IntoIterator<Item = &'a String>) -> String {
    let items = Vec::from_iter(texts.into_iter().map(|text| quote_string(text)));
    format!("ARRAY[{}]", items.join(","))
}

fn twice(name: &str) -> Error {
    error!(
        InvalidTableProperty,
        "Table property '{name}' is given twice"
    )
}
