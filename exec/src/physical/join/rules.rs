//! Puts our join in place of DataFusion's, in two steps. Between them DataFusion's own rules see
//! their own node, and move projections, limits and top-N filters into and through it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::{ExecutionPlan, Partitioning, PlanProperties};

use super::{JoinSpec, SharedHashJoinExec};

/// Comes before distributions are enforced, so that no input is repartitioned for a join.
#[derive(Debug)]
pub(crate) struct CollectBuildSides;

impl PhysicalOptimizerRule for CollectBuildSides {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let collect = |node: Arc<dyn ExecutionPlan>| match node.downcast_ref::<HashJoinExec>() {
            // Its sides change places, which the rules that follow have to know.
            Some(stock) if stock.null_aware && JoinSpec::supports(stock) => {
                let properties = PlanProperties::new(
                    EquivalenceProperties::new(stock.schema()),
                    Partitioning::UnknownPartitioning(1),
                    EmissionType::Incremental,
                    Boundedness::Bounded,
                );
                let inputs = [stock.right(), stock.left()].map(Arc::clone);
                replace(stock, inputs, Arc::new(properties))
            }
            Some(stock) if stock.mode != PartitionMode::CollectLeft => {
                let collecting = stock
                    .builder()
                    .with_partition_mode(PartitionMode::CollectLeft);
                Ok(Transformed::yes(collecting.build_exec()?))
            }
            _ => Ok(Transformed::no(node)),
        };
        plan.transform_up(collect).data()
    }

    fn name(&self) -> &str {
        "collect_build_sides"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Comes after all of DataFusion's rules. The stock join stays for keys that ours does not take.
#[derive(Debug)]
pub(crate) struct ShareHashTables;

impl PhysicalOptimizerRule for ShareHashTables {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let share = |node: Arc<dyn ExecutionPlan>| match node.downcast_ref::<HashJoinExec>() {
            Some(stock) if JoinSpec::supports(stock) && !stock.null_aware => {
                let left = match stock.left().downcast_ref::<CoalescePartitionsExec>() {
                    Some(merge) if merge.fetch().is_none() => merge.input(),
                    _ => stock.left(),
                };
                let inputs = [left, stock.right()].map(Arc::clone);
                replace(stock, inputs, Arc::clone(stock.properties()))
            }
            _ => Ok(Transformed::no(node)),
        };
        plan.transform_up(share).data()
    }

    fn name(&self) -> &str {
        "share_hash_tables"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn replace(
    stock: &HashJoinExec,
    inputs: [Arc<dyn ExecutionPlan>; 2],
    properties: Arc<PlanProperties>,
) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let spec = Arc::new(JoinSpec::of(stock)?);
    let join = SharedHashJoinExec::new(inputs, spec, stock.fetch(), properties);
    Ok(Transformed::yes(Arc::new(join)))
}
