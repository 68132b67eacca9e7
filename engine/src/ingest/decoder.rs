//! Which of a table's columns messages fill.

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use sandbar_common::{Result, bail};
use sandbar_sql_ext::dml::RuleKind;
use sandbar_sql_ext::loading::in_own_layout;

use super::{Messages, Rows, Version};
use crate::files::json::MessageColumns;
use crate::write::target;

/// Makes rows for the versions of a table that it [fits](Self::fits).
pub struct Decoder {
    pub(super) columns: MessageColumns,
    schema: SchemaRef,
    roles: Vec<Role>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Given,
    /// The table has a value for a message that has none.
    Optional,
    Computed,
}

impl Decoder {
    pub fn new(version: &Version) -> Result<Self> {
        let (schema, roles) = (version.snapshot.schema(), roles(version));
        let (mut fields, mut optional) = (Vec::new(), Vec::new());
        for (field, role) in schema.fields().iter().zip(&roles) {
            optional.extend((*role == Role::Optional).then_some(fields.len()));
            fields.extend((*role != Role::Computed).then(|| in_own_layout(field)));
        }
        if fields.is_empty() {
            let table = &version.table.shown;
            bail!(
                NotSupported,
                "Table '{table}' has no column that a message could fill"
            );
        }
        Ok(Self {
            columns: MessageColumns::new(&fields, optional)?,
            schema,
            roles,
        })
    }

    pub fn fits(&self, version: &Version) -> bool {
        self.schema == version.snapshot.schema() && self.roles == roles(version)
    }

    pub fn decode(&self, messages: &dyn Messages) -> Result<Rows> {
        self.columns.read(messages)
    }
}

fn roles(version: &Version) -> Vec<Role> {
    let target = target(String::new(), &version.snapshot);
    let roles = target.schema.fields().iter().map(|field| {
        let has = |kind| {
            let mut rules = target.rules.iter();
            rules.any(|rule| rule.kind == kind && rule.name == *field.name())
        };
        let is_void = *field.data_type() == DataType::Null;
        if is_void || has(RuleKind::Generated) || has(RuleKind::NoExplicitValues) {
            Role::Computed
        } else if has(RuleKind::Default) || has(RuleKind::Identity) {
            Role::Optional
        } else {
            Role::Given
        }
    });
    roles.collect()
}
