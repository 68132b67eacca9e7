//! Which of DataFusion's logical rules run, and in what order. Each costs a walk of the plan in
//! every pass, whether or not it applies.

use std::sync::Arc;

use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{Optimizer, OptimizerRule};

use crate::extract_join_keys::ExtractJoinKeys;

const NEVER_APPLY: [&str; 7] = [
    // The analyzer has made joins of these forms.
    "rewrite_set_comparison",
    "scalar_subquery_to_join",
    "decorrelate_lateral_join",
    // These are off in the options.
    "unions_to_filter",
    "filter_null_join_keys",
    "extract_leaf_expressions",
    "push_down_leaf_projections",
];
const FIRST_JOIN_RULE: &str = "eliminate_join";

pub(crate) fn arrange(optimizer: &mut Optimizer) {
    for rule in std::mem::take(&mut optimizer.rules) {
        let rules = &mut optimizer.rules;
        match rule.name() {
            name if NEVER_APPLY.contains(&name) => {}
            name if name == ExtractEquijoinPredicate.name() => {
                rules.push(Arc::new(ExtractJoinKeys::EqualOnly));
            }
            // The join rules build schemas again and again, which is slow with whole tables' columns.
            FIRST_JOIN_RULE => {
                rules.push(Arc::new(OptimizeProjections::new()));
                rules.push(rule);
            }
            _ => rules.push(rule),
        }
    }
    optimizer.rules.push(Arc::new(ExtractJoinKeys::NullSafeToo));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn datafusion_has_the_rules_that_are_named() {
        let rules = Optimizer::new().rules;
        for name in NEVER_APPLY.into_iter().chain([FIRST_JOIN_RULE]) {
            assert!(rules.iter().any(|rule| rule.name() == name), "{name}");
        }
    }
}
