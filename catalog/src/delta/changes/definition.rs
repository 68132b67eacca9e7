//! A table's protocol and metadata as they change within a feed, and whether rows written under
//! them can be shown exactly with the columns of the feed's last version.

use std::sync::Arc;

use delta_kernel::DeltaResult;
use delta_kernel::actions::Metadata;
use delta_kernel::schema::{DataType, PrimitiveType, StructField, StructType};
use delta_kernel::table_configuration::TableConfiguration;
use delta_kernel::table_features::{ColumnMappingMode, Operation, TableFeature};
use sandbar_common::{Result, bail, error};

use crate::delta::history::{Commit, MetadataAction};
use crate::delta::schema::widens;
use crate::delta::snapshot::Snapshot;

pub(super) struct Definition {
    table: TableConfiguration,
    /// What keeps its rows from being read with the last version's columns.
    conflict: Option<String>,
    last_version: i64,
}

impl Definition {
    /// The definition that the first of `commits` found.
    pub(super) async fn before(
        commits: &[Commit],
        latest: &Arc<Snapshot>,
        last: &Snapshot,
    ) -> Result<Self> {
        match commits.first() {
            Some(first) if commits.iter().any(redefines) => {
                Self::found_by(first, latest, last).await
            }
            _ => Ok(Self::of(last, last)),
        }
    }

    /// Version 0 found none, and replaces the one that this gives.
    pub(super) async fn found_by(
        commit: &Commit,
        latest: &Arc<Snapshot>,
        last: &Snapshot,
    ) -> Result<Self> {
        if commit.version == 0 {
            return Ok(Self::of(last, last));
        }
        // The later of two equal definitions is the likelier to have survived log cleanup.
        let version = commit.version - u64::from(redefines(commit));
        let snapshot = latest.version_for_changes(version).await?;
        Ok(Self::of(&snapshot, last))
    }

    /// The same, for a feed that now has the columns of `last`.
    pub(super) fn shown_as(self, last: &Snapshot) -> Self {
        Self::new(self.table, last)
    }

    /// `None` if `commit` leaves the definition as it is.
    pub(super) fn after(&self, commit: &Commit, last: &Snapshot) -> Result<Option<Self>> {
        if !redefines(commit) {
            return Ok(None);
        }
        let (version, location) = (commit.version, last.location());
        let table = self.redefined(commit).map_err(|cause| {
            error!(
                NotSupported,
                "Cannot read version {version} of the table at {location}: {cause}"
            )
        })?;
        Ok(Some(Self::new(table, last)))
    }

    pub(super) fn records_changes(&self) -> bool {
        self.table.is_feature_enabled(&TableFeature::ChangeDataFeed)
    }

    /// Called for each file of the commit `version` that was written under this definition.
    pub(super) fn ensure_readable(&self, version: u64) -> Result<()> {
        if let Some(conflict) = &self.conflict {
            bail!(
                NotSupported,
                "The changes of version {version} cannot be shown with the columns of version {}: \
                 {conflict}. Choose a range that does not span this change",
                self.last_version
            );
        }
        Ok(())
    }

    fn of(snapshot: &Snapshot, last: &Snapshot) -> Self {
        Self::new(snapshot.kernel().table_configuration().clone(), last)
    }

    fn new(table: TableConfiguration, last: &Snapshot) -> Self {
        let versions = Versions {
            old: &table,
            new: last.kernel().table_configuration(),
        };
        Self {
            conflict: versions.check().err(),
            last_version: last.version(),
            table,
        }
    }

    fn redefined(&self, commit: &Commit) -> DeltaResult<TableConfiguration> {
        let metadata = commit.metadata.as_ref().map(to_metadata).transpose()?;
        let table = TableConfiguration::try_new(
            metadata.unwrap_or_else(|| self.table.metadata().clone()),
            commit
                .protocol
                .as_ref()
                .unwrap_or(self.table.protocol())
                .clone(),
            self.table.table_root().clone(),
            commit.version,
        )?;
        table.ensure_operation_supported(Operation::Scan)?;
        Ok(table)
    }
}

pub(super) fn redefines(commit: &Commit) -> bool {
    commit.metadata.is_some() || commit.protocol.is_some()
}

fn to_metadata(action: &MetadataAction) -> DeltaResult<Metadata> {
    let schema = Arc::new(serde_json::from_str(&action.schema_string)?);
    let properties = action.configuration.iter().flatten();
    let properties = properties.filter_map(|(key, value)| Some((key.clone(), value.clone()?)));
    Metadata::try_new(
        None,
        None,
        schema,
        action.partition_columns.clone(),
        0,
        properties.collect(),
    )
}

/// Files were written under `old` and are read under `new`. Each check's error is a conflict.
struct Versions<'a> {
    old: &'a TableConfiguration,
    new: &'a TableConfiguration,
}

impl Versions<'_> {
    fn check(&self) -> Result<(), String> {
        if is_mapped(self.old) && !is_mapped(self.new) {
            return Err("column mapping was removed".to_owned());
        }
        let (old, new) = (self.old.logical_schema(), self.new.logical_schema());
        self.check_fields("", &old, &new)?;
        let is_partition = |table: &TableConfiguration, column: &StructField| {
            let names = table.metadata().partition_columns();
            names
                .iter()
                .any(|name| name.to_lowercase() == column.name.to_lowercase())
        };
        let mut kept = old
            .fields()
            .filter_map(|was| Some((was, self.successor(was, &new)?)))
            .peekable();
        if kept.peek().is_none() {
            return Err("every column was replaced".to_owned());
        }
        match kept.find(|(was, now)| is_partition(self.old, was) != is_partition(self.new, now)) {
            Some((_, now)) => Err(format!(
                "the partitioning by column {} changed",
                now.name.to_lowercase()
            )),
            None => Ok(()),
        }
    }

    /// A new field reads as NULL. Under column mapping a field can be renamed or dropped too.
    fn check_fields(&self, prefix: &str, old: &StructType, new: &StructType) -> Result<(), String> {
        let by_id = self.new.column_mapping_mode() == ColumnMappingMode::Id && is_mapped(self.old);
        for was in old.fields() {
            let name = was.name.to_lowercase();
            let is_heir = |now: &StructField| {
                now.name.to_lowercase() == name
                    || by_id && now.column_mapping_id() == was.column_mapping_id()
            };
            match self.successor(was, new) {
                Some(now) if !by_id || now.column_mapping_id() == was.column_mapping_id() => {
                    let path = format!("{prefix}{}", now.name.to_lowercase());
                    self.check_type(&path, &was.data_type, &now.data_type)?;
                }
                None if !is_mapped(self.new) => {
                    return Err(format!("column {prefix}{name} was removed"));
                }
                None if !new.fields().any(is_heir) => {}
                _ => return Err(format!("column {prefix}{name} was replaced by another")),
            }
        }
        Ok(())
    }

    fn check_type(&self, path: &str, old: &DataType, new: &DataType) -> Result<(), String> {
        match (old, new) {
            (DataType::Struct(old), DataType::Struct(new)) => {
                self.check_fields(&format!("{path}."), old, new)
            }
            (DataType::Array(old), DataType::Array(new)) => {
                self.check_type(path, &old.element_type, &new.element_type)
            }
            (DataType::Map(old), DataType::Map(new)) => {
                self.check_type(path, &old.key_type, &new.key_type)?;
                self.check_type(path, &old.value_type, &new.value_type)
            }
            (DataType::Primitive(old), DataType::Primitive(new)) if widens(old, new) => Ok(()),
            (DataType::Variant(_), DataType::Variant(_))
            | (DataType::Primitive(PrimitiveType::Void), _) => Ok(()),
            _ => Err(format!(
                "column {path} changed its type from {old} to {new}"
            )),
        }
    }

    /// The field that data files hold under the same name as `was`.
    fn successor<'a>(&self, was: &StructField, new: &'a StructType) -> Option<&'a StructField> {
        let stored = was
            .physical_name(self.old.column_mapping_mode())
            .to_lowercase();
        let mode = self.new.column_mapping_mode();
        new.fields()
            .find(|now| now.physical_name(mode).to_lowercase() == stored)
    }
}

fn is_mapped(table: &TableConfiguration) -> bool {
    table.column_mapping_mode() != ColumnMappingMode::None
}
