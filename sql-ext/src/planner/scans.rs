//! Puts a scan in place of each relation's marker.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::{Result, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::TableFactor;

use crate::rewrite::{hidden_columns, marked_index};
use crate::{Relation, Source};

#[derive(Debug)]
pub(super) struct Scans(Vec<LogicalPlan>);

impl Scans {
    pub fn new(
        relations: &[Relation],
        sources: &[Source],
        offering_hidden_columns: &HashSet<usize>,
    ) -> Result<Self> {
        let scans = relations
            .iter()
            .zip(sources)
            .enumerate()
            .map(|(index, (relation, source))| {
                scan(
                    index,
                    relation,
                    source,
                    offering_hidden_columns.contains(&index),
                )
            });
        scans.collect::<Result<_>>().map(Self)
    }
}

impl RelationPlanner for Scans {
    fn plan_relation(
        &self,
        factor: TableFactor,
        _: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        Ok(match marked_index(&factor) {
            Some((index, alias)) => {
                let planned = PlannedRelation::new(self.0[index].clone(), alias.cloned());
                RelationPlanning::Planned(Box::new(planned))
            }
            None => RelationPlanning::Original(Box::new(factor)),
        })
    }
}

fn scan(
    index: usize,
    relation: &Relation,
    source: &Source,
    offers_hidden_columns: bool,
) -> Result<LogicalPlan> {
    let name = relation.name().clone();
    let table = provider_as_source(Arc::clone(&source.table));
    if matches!(relation, Relation::Table { as_of: None, .. }) && source.hidden_columns.is_empty() {
        return LogicalPlanBuilder::scan(name, table, None)?.build();
    }
    // DataFusion takes scans with equal names for equal, and would compute only one of two
    // subqueries that differ in nothing but a version or a function's arguments.
    let unique = TableReference::bare(format!("{name}#{index}"));
    let mut scan = LogicalPlanBuilder::scan(unique, table, None)?;
    if !source.hidden_columns.is_empty() {
        let columns = scan.schema().columns().into_iter().filter_map(|column| {
            if !source.hidden_columns.contains(&column.name()) {
                return Some(Expr::Column(column));
            }
            let planned = hidden_columns::planned_name(column.name(), index);
            offers_hidden_columns.then(|| Expr::Column(column).alias(planned))
        });
        scan = scan.project(columns)?;
    }
    scan.alias(name)?.build()
}
