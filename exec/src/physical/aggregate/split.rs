//! One aggregation as two, for a cluster: each worker makes states, and a later stage merges them.

use std::sync::Arc;

use datafusion::physical_expr::PhysicalExprRef;

use super::HashAggregateExec;
use super::spec::{AggregateSpec, Grouping};
use crate::Plan;
use crate::physical::arrays::columns_of;

impl HashAggregateExec {
    pub(crate) fn key_count(&self) -> usize {
        self.spec.key_count()
    }

    /// Those that every grouping set has.
    pub(crate) fn common_keys(&self) -> Vec<PhysicalExprRef> {
        let keys = (0..self.key_count()).filter_map(|at| self.key_behind(at));
        keys.cloned().collect()
    }

    /// Whether it has keys, and each input row belongs to one group.
    pub(crate) fn is_plain(&self) -> bool {
        let spec = &self.spec;
        spec.key_count() > 0
            && spec.key_sets.len() == 1
            && spec.grouping.coarser.is_empty()
            && spec.without_input.is_none()
    }

    /// Gives the keys, and then the states.
    pub(crate) fn partial(&self, input: Plan) -> Plan {
        // A grand total among other sets is merged on one of many workers, which cannot tell that
        // there was no input. So each worker that has none sends the total's empty state.
        let totals = self.spec.without_input.as_ref();
        let empty_states = totals.map(|last_step| Arc::clone(last_step.children()[0]));
        let spec = AggregateSpec {
            result_schema: None,
            may_repeat: true,
            without_input: empty_states.filter(|_| self.key_count() > 0),
            ..AggregateSpec::clone(&self.spec)
        };
        Self::over(input, Arc::new(spec))
    }

    /// Ends what [`Self::partial`] began. `states` must be all those of their groups.
    pub(crate) fn merging(&self, states: Plan) -> Plan {
        let mut columns = columns_of(&self.spec.state_schema);
        let (spec, keys) = (
            &self.spec,
            columns.by_ref().take(self.key_count()).collect(),
        );
        let aggregates = spec.aggregates.iter().map(|it| it.merging(&mut columns));
        let spec = AggregateSpec {
            key_sets: vec![keys],
            grouping: Grouping::PLAIN,
            aggregates: aggregates.collect(),
            state_schema: Arc::clone(&spec.state_schema),
            result_schema: spec.result_schema.clone(),
            without_input: spec.without_input.clone().filter(|_| self.key_count() == 0),
            may_repeat: false,
        };
        Self::over(states, Arc::new(spec))
    }
}
