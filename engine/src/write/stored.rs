//! The expressions that a table stores: what they ask of a write, and how they are made.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use futures::TryStreamExt;
use sandbar_catalog::delta::{ROW_ID_COLUMN, RowChange, Snapshot, StoredKind};
use sandbar_common::Result;
use sandbar_sql_ext::dml::{self, RowCodes, Rule, RuleKind, Target};
use sandbar_sql_ext::stored::{self, Use, Written};

use crate::run::{Analyzed, Request};

/// The table as a write sees it.
pub(crate) fn target(name: String, table: &Snapshot) -> Target {
    let rules = table.stored_expressions().into_iter().map(|stored| Rule {
        kind: match stored.kind {
            StoredKind::Constraint => RuleKind::Constraint,
            StoredKind::Invariant => RuleKind::Invariant,
            StoredKind::Generated => RuleKind::Generated,
            StoredKind::Default => RuleKind::Default,
            StoredKind::CharType => RuleKind::CharType,
        },
        name: stored.name,
        text: stored.text,
    });
    let mut rules = Vec::from_iter(rules);
    for (name, identity) in table.identity_columns() {
        let rule = |kind| Rule {
            kind,
            name: name.clone(),
            text: String::new(),
        };
        rules.push(rule(RuleKind::Identity));
        rules.extend((!identity.allows_explicit_values).then(|| rule(RuleKind::NoExplicitValues)));
    }
    Target {
        name,
        schema: table.schema(),
        partition_columns: table.partition_columns(),
        rules,
        codes: RowCodes {
            id_column: ROW_ID_COLUMN,
            insert: RowChange::Insert as i8,
            delete: RowChange::Delete as i8,
            update: RowChange::Update as i8,
        },
        carried_columns: table.carried_columns(),
        identity_values: table.identity_values(),
        evolves: false,
        overwrites_dynamically: false,
    }
}

impl Request {
    pub(super) fn target(&self, name: String, table: &Snapshot) -> Target {
        Target {
            overwrites_dynamically: self.variables.overwrites_dynamically(),
            ..target(name, table)
        }
    }

    /// Spark's SQL for an expression of a table with these columns.
    pub fn store(&self, written: &Written, schema: &Schema, usage: Use) -> Result<String> {
        written.to_spark(&self.pipeline.state, &self.context, schema, usage)
    }

    /// Our SQL for a stored expression, if there is one that means the same.
    pub fn show_stored(&self, spark: &str, schema: &Schema) -> Result<String> {
        stored::to_trino(&self.pipeline.state, &self.context, schema, spark)
    }

    /// Fails if any of the table's rows violates the constraint.
    pub async fn verify_check(&self, table: &Arc<Snapshot>, name: &str, spark: &str) -> Result<()> {
        let constraint = Rule {
            kind: RuleKind::Constraint,
            name: name.to_owned(),
            text: spark.to_owned(),
        };
        let source = provider_as_source(table.provider(false));
        let rows = LogicalPlanBuilder::scan("t", source, None)?.build()?;
        let target = self.target(name.to_owned(), table);
        let plan = dml::verification(&self.context, rows, &constraint, &target)?;
        let analyzed = Analyzed::new(self.pipeline.analyze(plan)?, [name.to_owned()]);
        let mut verdicts = self.start(analyzed).await?.batches;
        while verdicts.try_next().await?.is_some() {}
        Ok(())
    }
}
