//! Makes sorting, grouping and `DISTINCT` go by values, where DataFusion goes by bytes: all NaNs are
//! one value, and a timestamp is its instant, whatever its zone.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, Result};
use datafusion::config::ConfigOptions;
use datafusion::functions_aggregate::expr_fn::first_value;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprSchemable, GroupingSet, LogicalPlan, Projection,
};
use datafusion::optimizer::AnalyzerRule;
use sandbar_common::bail;

use super::{Builder, Session};
use crate::types::Type;

#[derive(Debug)]
pub(super) struct NormalizeKeys;

impl AnalyzerRule for NormalizeKeys {
    fn name(&self) -> &str {
        "normalize_keys"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(plan.transform_up_with_subqueries(normalize)?.data)
    }
}

/// Whether values that are not distinct can differ in their bytes.
pub(super) fn has_variants(ty: &Type) -> bool {
    ty.contains(&|ty| ty.is_float() || matches!(ty, Type::Map(..) | Type::TimestampTz(_, None)))
}

fn type_of(expr: &Expr, input: &LogicalPlan) -> Result<Type> {
    Ok(Type::of_arrow(&expr.get_type(input.schema())?))
}

fn key(expr: Expr, input: &LogicalPlan) -> Result<Expr> {
    if !has_variants(&type_of(&expr, input)?) {
        return Ok(expr);
    }
    let session = Session::none();
    let builder = Builder::new(&session, input.schema());
    Ok(builder.key(builder.typed(expr)?).expr)
}

fn normalize(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let varies = |count: usize| {
        node.schema()
            .fields()
            .iter()
            .take(count)
            .any(|field| has_variants(&Type::of_arrow(field.data_type())))
    };
    let normalized = match &node {
        LogicalPlan::Sort(sort) => {
            let (mut sort, session) = (sort.clone(), Session::none());
            for order in &mut sort.expr {
                let ty = Type::of(&order.expr.to_field(sort.input.schema())?.1);
                if !ty.is_orderable() {
                    bail!(
                        TypeMismatch,
                        "Type {ty} is not orderable, and therefore cannot be used in ORDER BY"
                    );
                }
                if has_variants(&ty) {
                    let builder = Builder::new(&session, sort.input.schema());
                    let value = builder.typed(std::mem::take(&mut order.expr))?;
                    order.expr = builder.sort_key(value, order.nulls_first).expr;
                }
            }
            LogicalPlan::Sort(sort)
        }
        LogicalPlan::Distinct(Distinct::All(input)) if varies(usize::MAX) => {
            let columns = input.schema().columns().into_iter().map(Expr::Column);
            regroup(&Aggregate::try_new(
                Arc::clone(input),
                columns.collect(),
                Vec::new(),
            )?)?
        }
        LogicalPlan::Aggregate(aggregate) if varies(aggregate.group_expr_len()?) => {
            regroup(aggregate)?
        }
        _ => return Ok(Transformed::no(node)),
    };
    Ok(Transformed::yes(normalized))
}

/// Groups by keys. A key that has lost its zone is shown as the first value of its group.
fn regroup(aggregate: &Aggregate) -> Result<LogicalPlan> {
    let input = &aggregate.input;
    let mut aggregates = aggregate.aggr_expr.clone();
    let mut sources: Vec<usize> = (0..aggregate.schema.fields().len()).collect();
    let keys_of = |exprs: &[Expr]| -> Result<Vec<Expr>> {
        let keys = exprs.iter().map(|expr| match type_of(expr, input)?.has_zone_per_value() {
            true => bail!(NotSupported, "Grouping sets cannot hold timestamps whose zones may differ. Give them one with AT TIME ZONE"),
            false => key(expr.clone(), input),
        });
        keys.collect()
    };
    let mut keys = Vec::new();
    for (position, expr) in aggregate.group_expr.iter().enumerate() {
        keys.push(match expr {
            Expr::GroupingSet(set) => Expr::GroupingSet(match set {
                GroupingSet::Rollup(exprs) => GroupingSet::Rollup(keys_of(exprs)?),
                GroupingSet::Cube(exprs) => GroupingSet::Cube(keys_of(exprs)?),
                GroupingSet::GroupingSets(sets) => GroupingSet::GroupingSets(
                    sets.iter().map(|set| keys_of(set)).collect::<Result<_>>()?,
                ),
            }),
            _ => {
                if type_of(expr, input)?.has_zone_per_value() {
                    sources[position] = aggregate.group_expr.len() + aggregates.len();
                    aggregates.push(first_value(expr.clone(), Vec::new()));
                }
                key(expr.clone(), input)?
            }
        });
    }
    let grouped = Aggregate::try_new(Arc::clone(input), keys, aggregates)?;
    let columns = aggregate
        .schema
        .iter()
        .zip(sources)
        .map(|((table, field), source)| {
            let column = Expr::Column(Column::from(grouped.schema.qualified_field(source)));
            column.alias_qualified(table.cloned(), field.name())
        });
    let columns = columns.collect();
    Ok(LogicalPlan::Projection(Projection::try_new(
        columns,
        Arc::new(LogicalPlan::Aggregate(grouped)),
    )?))
}
