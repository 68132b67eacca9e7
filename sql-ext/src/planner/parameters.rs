//! Infers the types of parameters from where they stand.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Cast, Expr, LogicalPlan, TryCast};
use sandbar_common::Result;

/// `$1` has index 0.
pub(super) fn parameter_index(id: &str) -> Option<usize> {
    id.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)
}

/// Fills in those of `types` that are unknown and that the plan gives a hint of.
pub fn infer_parameter_types(plan: &LogicalPlan, types: &mut [Option<DataType>]) -> Result<()> {
    let mut infer = |expr: &Expr, expected: Option<&DataType>| {
        if let Expr::Placeholder(parameter) = expr
            && let Some(unknown @ None) =
                parameter_index(&parameter.id).and_then(|i| types.get_mut(i))
        {
            let hint = expected.or(parameter.field.as_ref().map(|field| field.data_type()));
            *unknown = hint.filter(|hint| !hint.is_null()).cloned();
        }
    };
    plan.apply_with_subqueries(|node| {
        let expected = match node {
            LogicalPlan::Limit(_) => Some(&DataType::Int64),
            LogicalPlan::Filter(_) => Some(&DataType::Boolean),
            _ => None,
        };
        node.apply_expressions(|root| {
            infer(root, expected);
            root.apply(|expr| {
                match expr {
                    Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
                        infer(expr, Some(field.data_type()));
                    }
                    _ => infer(expr, None),
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(())
}
