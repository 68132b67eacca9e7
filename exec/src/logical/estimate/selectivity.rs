//! The share of rows that pass a condition that no scan has taken.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use crate::logical::columns::Columns;

const UNKNOWN_TEST: f64 = 0.5;
/// For values that no sample has counted, and that may be far fewer than their rows.
const UNKNOWN_EQUALITY: f64 = 0.05;
const UNKNOWN_RANGE: f64 = 1.0 / 3.0;
const UNKNOWN_NULLS: f64 = 0.2;
const PATTERN: f64 = 0.2;
/// A threshold on a sum or a count is set to find the few groups that stand out.
const THRESHOLD: f64 = 0.05;
/// A comparison with zero is mostly there to drop a few odd rows.
const SIGN: f64 = 0.8;

impl Columns {
    pub(in crate::logical) fn selectivity_of_all(&self, conditions: &[Expr]) -> f64 {
        conditions
            .iter()
            .map(|condition| self.selectivity(condition))
            .product()
    }

    pub(in crate::logical) fn selectivity(&self, condition: &Expr) -> f64 {
        let unless = |is_negated: bool, share: f64| if is_negated { 1.0 - share } else { share };
        let share = match condition {
            Expr::BinaryExpr(binary) => self.selectivity_of_binary(binary),
            Expr::Not(negated) => 1.0 - self.selectivity(negated),
            Expr::InList(list) => {
                let share = list.list.len() as f64 / self.facts_of(&list.expr).domain.max(2.0);
                unless(list.negated, share.min(SIGN))
            }
            Expr::Like(like) => unless(like.negated, PATTERN),
            Expr::IsNull(value) => self.facts_of(value).null_share.max(UNKNOWN_NULLS),
            Expr::IsNotNull(value) => 1.0 - self.facts_of(value).null_share,
            _ => UNKNOWN_TEST,
        };
        share.clamp(f64::EPSILON, 1.0)
    }

    fn selectivity_of_binary(&self, BinaryExpr { left, op, right }: &BinaryExpr) -> f64 {
        use Operator::*;
        let equal = || match right.any_column_refs() {
            true => 1.0 / self.facts_of(left).domain.max(self.facts_of(right).domain),
            // A constant is taken to be one of the values that are there.
            false => 1.0 / self.facts_of(left).distinct,
        };
        match op {
            And => self.selectivity(left) * self.selectivity(right),
            Or => 1.0 - (1.0 - self.selectivity(left)) * (1.0 - self.selectivity(right)),
            Eq | IsNotDistinctFrom if right.any_column_refs() => equal(),
            Eq | IsNotDistinctFrom if self.facts_of(left).origin.is_none() => {
                equal().max(UNKNOWN_EQUALITY)
            }
            Eq | IsNotDistinctFrom => equal(),
            NotEq | IsDistinctFrom => (1.0 - equal()).max(UNKNOWN_TEST),
            Gt | GtEq if right.as_literal().is_some_and(is_zero) => SIGN,
            Gt | GtEq if !right.any_column_refs() && self.facts_of(left).is_aggregate => THRESHOLD,
            Lt | LtEq | Gt | GtEq => UNKNOWN_RANGE,
            _ => UNKNOWN_TEST,
        }
    }
}

fn is_zero(value: &ScalarValue) -> bool {
    ScalarValue::new_zero(&value.data_type()).is_ok_and(|zero| zero == *value)
}
