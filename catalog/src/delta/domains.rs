//! Metadata domains: named settings that the log keeps beside a table's metadata.
//!
//! We write those of clustering and row tracking. Any other stays as it is, also in checkpoints.

use std::sync::Arc;

use delta_kernel::schema::{DataType, StructType};
use delta_kernel::table_features::{ColumnMappingMode, TableFeature};
use delta_kernel::{DeltaResult, Engine, SnapshotRef};
use sandbar_common::{Result, error};
use serde::Deserialize;
use serde_json::{Value, json};

use super::commit::definition_actions;
use super::snapshot::Snapshot;

pub(super) const CLUSTERING: &str = "delta.clustering";
pub(super) const ROW_TRACKING: &str = "delta.rowTracking";
const HIGHEST_ROW_ID: &str = "rowIdHighWaterMark";

/// For each clustering column, the physical names of a column and of the fields down to it.
pub(super) type Clustering = Vec<Vec<String>>;

pub(super) fn clustering_action(columns: &Clustering) -> Value {
    action(CLUSTERING, json!({"clusteringColumns": columns}))
}

pub(super) fn row_tracking_action(highest_row_id: i64) -> Value {
    action(ROW_TRACKING, json!({HIGHEST_ROW_ID: highest_row_id}))
}

fn action(domain: &str, configuration: Value) -> Value {
    let configuration = configuration.to_string();
    json!({"domainMetadata": {"domain": domain, "configuration": configuration, "removed": false}})
}

/// From the configuration of [`ROW_TRACKING`].
pub(super) fn parse_highest_row_id(text: &str) -> Result<i64> {
    let configuration: Value = serde_json::from_str(text).unwrap_or_default();
    let highest = configuration[HIGHEST_ROW_ID].as_i64();
    highest.ok_or_else(|| error!(InvalidTable, "Domain {ROW_TRACKING} is damaged: {text}"))
}

fn parse_clustering(text: &str) -> Result<Clustering> {
    /// Writers give paths. The protocol's example has plain names.
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Named {
        Path(Vec<String>),
        Column(String),
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Configuration {
        clustering_columns: Vec<Named>,
    }
    let configuration: Configuration = serde_json::from_str(text)
        .map_err(|cause| error!(InvalidTable, "Domain {CLUSTERING} is damaged: {cause}"))?;
    let columns = configuration.clustering_columns.into_iter();
    let paths = columns.map(|column| match column {
        Named::Path(path) => path,
        Named::Column(name) => vec![name],
    });
    Ok(paths.collect())
}

impl Snapshot {
    /// The `protocol`, `metaData` and live `domainMetadata` actions of a committed version, and
    /// its time in milliseconds.
    pub async fn definition_actions(&self) -> Result<(Vec<Value>, i64)> {
        let mut actions = definition_actions(self.kernel().table_configuration(), None)?;
        let all =
            self.read_log(|kernel, engine| kernel.get_domain_metadatas_internal(engine, None));
        let domains = all.await?.into_values();
        actions.extend(domains.map(|domain| json!({"domainMetadata": domain})));
        let time = self.commit_time(self.kernel().version()).await?;
        Ok((actions, time.unwrap_or_default() / 1000))
    }

    /// Each is a column's name followed by those of fields, in the case that the log has them in.
    pub async fn clustering_columns(&self) -> Result<Vec<Vec<String>>> {
        let table = self.kernel().table_configuration();
        let (schema, mode) = (table.logical_schema(), table.column_mapping_mode());
        let logical = |path: &Vec<String>| {
            logical_path(&schema, path, mode).ok_or_else(|| {
                error!(
                    InvalidTable,
                    "The table at {} is clustered by {}, which is not in its schema",
                    self.location(),
                    path.join(".")
                )
            })
        };
        self.clustering().await?.iter().map(logical).collect()
    }

    pub(super) async fn clustering(&self) -> Result<Clustering> {
        let mut committed = self;
        while let Some(staged) = committed.staged() {
            match (&staged.clustering, &staged.base) {
                (None, Some(base)) => committed = base,
                (clustering, _) => return Ok(clustering.clone().unwrap_or_default()),
            }
        }
        let read = || async {
            let text = committed.domain(CLUSTERING, TableFeature::ClusteredTable);
            text.await?
                .map_or(Ok(Vec::new()), |it| parse_clustering(&it))
        };
        committed.clustering.get_or_try_init(read).await.cloned()
    }

    /// Of a committed version.
    pub(super) async fn highest_row_id(&self) -> Result<Option<i64>> {
        let text = self.domain(ROW_TRACKING, TableFeature::DomainMetadata);
        text.await?.map(|it| parse_highest_row_id(&it)).transpose()
    }

    /// The log is not searched unless the table has `feature`.
    async fn domain(&self, name: &'static str, feature: TableFeature) -> Result<Option<String>> {
        let table = self.kernel().table_configuration();
        if !table.is_feature_supported(&feature) {
            return Ok(None);
        }
        self.read_log(move |kernel, engine| kernel.get_domain_metadata_internal(name, engine))
            .await
    }

    pub(super) async fn read_log<T: Send + 'static>(
        &self,
        read: impl Fn(SnapshotRef, &dyn Engine) -> DeltaResult<T> + Copy + Send + 'static,
    ) -> Result<T> {
        let (log, kernel) = (&self.table().log, Arc::clone(self.kernel()));
        let error = match log.run(move |engine| read(kernel, engine)).await {
            Ok(found) => return Ok(found),
            Err(error) => error,
        };
        let kernel = self.reread_after(error).await?;
        log.run(move |engine| read(kernel, engine)).await
    }
}

fn logical_path(
    fields: &StructType,
    physical: &[String],
    mode: ColumnMappingMode,
) -> Option<Vec<String>> {
    let (first, rest) = physical.split_first()?;
    let first = first.to_lowercase();
    let mut fields = fields.fields();
    let field = fields.find(|it| it.physical_name(mode).to_lowercase() == first)?;
    let below = match (&field.data_type, rest) {
        (_, []) => Vec::new(),
        (DataType::Struct(fields), _) => logical_path(fields, rest, mode)?,
        _ => return None,
    };
    Some([vec![field.name.clone()], below].concat())
}
