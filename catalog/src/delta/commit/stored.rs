//! The expressions that a table's metadata holds, and that its writers have to honour.

use delta_kernel::schema::{DataType, MetadataValue, StructField};
use serde_json::Value;

use super::column_types::{DEFAULT, GENERATED, INVARIANT};
use super::properties::CONSTRAINT_PREFIX;
use crate::delta::snapshot::Snapshot;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredExpression {
    pub kind: StoredKind,
    /// The constraint's, or the column's in lower case, with dots if it is nested.
    pub name: String,
    /// In Spark's SQL.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoredKind {
    Constraint,
    Invariant,
    Generated,
    Default,
    /// The text is a type that limits the length of strings, such as `array<varchar(10)>`.
    CharType,
}

impl Snapshot {
    /// The constraints by name, and then those of the columns in order.
    pub fn stored_expressions(&self) -> Vec<StoredExpression> {
        let constraints = self.configuration().iter().filter_map(|(key, text)| {
            Some(StoredExpression {
                kind: StoredKind::Constraint,
                name: key
                    .to_lowercase()
                    .strip_prefix(CONSTRAINT_PREFIX)?
                    .to_owned(),
                text: text.clone(),
            })
        });
        let mut found = Vec::from_iter(constraints);
        found.sort_by(|a, b| a.name.cmp(&b.name));
        for column in self.kernel().schema().fields() {
            collect(column, "", &mut found);
        }
        found
    }
}

fn collect(field: &StructField, prefix: &str, found: &mut Vec<StoredExpression>) {
    let name = format!("{prefix}{}", field.name.to_lowercase());
    let kinds = [
        (INVARIANT, StoredKind::Invariant),
        (GENERATED, StoredKind::Generated),
        (DEFAULT, StoredKind::Default),
        ("__CHAR_VARCHAR_TYPE_STRING", StoredKind::CharType),
    ];
    for (key, kind) in kinds {
        if let Some(mut text) = field.metadata.get(key).map(MetadataValue::to_string) {
            if kind == StoredKind::Invariant {
                text = invariant(&text).unwrap_or(text);
            }
            let name = name.clone();
            found.push(StoredExpression { kind, name, text });
        }
    }
    if let DataType::Struct(fields) = &field.data_type {
        for field in fields.fields() {
            collect(field, &format!("{name}."), found);
        }
    }
}

fn invariant(json: &str) -> Option<String> {
    let json: Value = serde_json::from_str(json).ok()?;
    Some(json["expression"]["expression"].as_str()?.to_owned())
}
