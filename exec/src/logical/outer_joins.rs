//! Makes an outer join inner when the rows that it pads with NULLs are dropped further up, and an
//! anti join when only those are kept.
//!
//! DataFusion's rule looks only at the filter right above a join, and not into most functions. This
//! one also takes the conditions of higher joins, and evaluates what it cannot see through.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, JoinType, Result, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, lit};
use foldhash::HashMap;

use super::columns::{ColumnSet, Columns, Id};
use super::tree::{Definition, Join, Node, Op, Query};

pub(super) fn simplify(query: &mut Query, state: &SessionState) {
    let mut simplifier = Simplifier {
        state,
        columns: &query.columns,
        computed: Vec::new(),
    };
    for root in &mut query.roots {
        let needed = root.needed();
        simplifier.visit(&mut root.node, Vec::new(), &needed);
    }
}

struct Simplifier<'a> {
    state: &'a SessionState,
    columns: &'a Columns,
    /// What is computed on the way up from the current node, the highest first.
    computed: Vec<Definition>,
}

impl Simplifier<'_> {
    /// A row of `node` for which one of `required` is not true has no effect on the result.
    fn visit(&mut self, node: &mut Node, mut required: Vec<Expr>, needed: &ColumnSet) {
        let is_outer = |node: &Node| matches!(&node.op, Op::Join(join) if matches!(join.kind, JoinType::Left | JoinType::Full));
        if !node.any(&is_outer) {
            return;
        }
        self.make_anti_join(node, needed);
        let (below, height) = (node.needs(needed, self.columns), self.computed.len());
        let mut of_inputs = match &mut node.op {
            Op::Join(join) => Vec::from(self.narrow(join, &mut node.inputs, required)),
            Op::Filter(conditions) => {
                required.extend(conditions.iter().cloned());
                vec![required]
            }
            Op::Compute(definitions) => {
                self.computed.extend(definitions.iter().cloned());
                vec![required]
            }
            Op::Aggregate(aggregate) if aggregate.sets.is_none() => vec![required],
            Op::Sort(_, None) => vec![required],
            _ => Vec::new(),
        }
        .into_iter();
        for input in &mut node.inputs {
            self.visit(input, of_inputs.next().unwrap_or_default(), &below);
        }
        self.computed.truncate(height);
    }

    /// Returns what is required of each input.
    fn narrow(&self, join: &mut Join, inputs: &mut [Node], required: Vec<Expr>) -> [Vec<Expr>; 2] {
        let drops_padding = |input: &Node| self.rejects_nulls(&required, &input.outputs());
        if join.kind == JoinType::Full && drops_padding(&inputs[1]) {
            inputs.reverse();
            join.keys.iter_mut().for_each(|key| key.reverse());
        }
        if join.kind == JoinType::Full && drops_padding(&inputs[0]) {
            join.kind = JoinType::Left;
        }
        if join.kind == JoinType::Left && drops_padding(&inputs[1]) {
            join.kind = JoinType::Inner;
        }
        let own: Vec<_> = join.equalities().chain(join.filter.clone()).collect();
        match join.kind {
            JoinType::Full => [Vec::new(), Vec::new()],
            _ if join.is_null_aware => [required, Vec::new()],
            JoinType::Inner | JoinType::LeftSemi => {
                let both = [required, own].concat();
                [both.clone(), both]
            }
            _ => [required, own],
        }
    }

    /// A key of the right side is NULL in just the rows that found no match.
    fn make_anti_join(&self, node: &mut Node, needed: &ColumnSet) {
        let (Op::Filter(conditions), [input]) = (&mut node.op, &mut node.inputs[..]) else {
            return;
        };
        let Op::Join(join) = &mut input.op else {
            return;
        };
        let is_unmatched = |condition: &Expr| {
            matches!(condition, Expr::IsNull(tested) if tested.try_as_col().is_some()
                && join.keys.iter().any(|[_, key]| *key == **tested))
        };
        let (unmatched, others): (Vec<_>, Vec<_>) =
            conditions.iter().cloned().partition(is_unmatched);
        if join.kind != JoinType::Left || join.nulls_are_equal || unmatched.is_empty() {
            return;
        }
        let read = needed | &self.columns.used_by(&others);
        if read.is_disjoint(&input.inputs[1].outputs()) {
            join.kind = JoinType::LeftAnti;
            *node = std::mem::take(input).filter(others);
        }
    }

    fn rejects_nulls(&self, conditions: &[Expr], nulled: &ColumnSet) -> bool {
        let mut known = HashMap::default();
        for id in nulled {
            let null = ScalarValue::try_from(self.columns.type_of(*id));
            known.extend(null.ok().map(|null| (*id, null)));
        }
        for (id, expr) in self.computed.iter().rev() {
            if let Some(value) = self.value(expr, &known) {
                known.insert(*id, value);
            }
        }
        conditions
            .iter()
            .any(|condition| self.is_never_true(condition, &known))
    }

    fn is_never_true(&self, condition: &Expr, known: &HashMap<Id, ScalarValue>) -> bool {
        let is_never_true = |part: &Expr| self.is_never_true(part, known);
        match condition {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: Operator::And,
                right,
            }) => is_never_true(left) || is_never_true(right),
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: Operator::Or,
                right,
            }) => is_never_true(left) && is_never_true(right),
            _ => self
                .value(condition, known)
                .is_some_and(|value| value != ScalarValue::from(true)),
        }
    }

    /// The value of `expr`, if the `known` columns decide it.
    fn value(&self, expr: &Expr, known: &HashMap<Id, ScalarValue>) -> Option<ScalarValue> {
        let used = self.columns.used_by([expr]);
        if !used.iter().any(|id| known.contains_key(id)) || expr.is_volatile() {
            return None;
        }
        let expr = self
            .columns
            .replace(expr, |id| known.get(&id).cloned().map(lit));
        let folded = expr.ok()?.transform_up(|part| {
            // What fails to evaluate stays unknown.
            let value = self.fold(&part).ok().flatten();
            Ok(value.map_or_else(
                || Transformed::no(part),
                |value| Transformed::yes(lit(value)),
            ))
        });
        folded.ok()?.data.as_literal().cloned()
    }

    /// The value of an expression whose operands are folded already.
    fn fold(&self, expr: &Expr) -> Result<Option<ScalarValue>> {
        let (mut operands, mut constants, mut nulls) = (0, 0, 0);
        expr.apply_children(|operand| {
            operands += 1;
            constants += usize::from(operand.as_literal().is_some());
            nulls += usize::from(operand.as_literal().is_some_and(ScalarValue::is_null));
            Ok(TreeNodeRecursion::Continue)
        })?;
        let is_strict = match expr {
            Expr::BinaryExpr(binary) => binary.op.returns_null_on_null(),
            Expr::ScalarFunction(call) => call.func.is_strict(),
            other => matches!(other, Expr::Like(_)),
        };
        if is_strict && nulls > 0 {
            return ScalarValue::try_from(expr.get_type(self.columns)?).map(Some);
        }
        if operands == 0 || constants < operands {
            return Ok(None);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(1));
        let row =
            RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options)?;
        let expr = self
            .state
            .create_physical_expr(expr.clone(), &DFSchema::empty())?;
        ScalarValue::try_from_array(&expr.evaluate(&row)?.into_array(1)?, 0).map(Some)
    }
}
