//! Aggregates that choose among the rows: `min`, `max`, their `_by` and `n` forms, and `arbitrary`.

use std::ops::Deref;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::{Expr, cast};
use sandbar_common::{Result, bail};
use serde::{Deserialize, Serialize};

use super::{Collected, Collector, Fold, Partial, call_of, native};
use crate::functions::nested::{Extreme, NO_VALUE, if_orderable, pick};
use crate::functions::{Registry, Site};
use crate::types::Type;

const MAX_N: i64 = 10_000;

pub(super) fn define(registry: &mut Registry) {
    for (extreme, name_by) in [(Extreme::Min, "min_by"), (Extreme::Max, "max_by")] {
        let (summary, summary_by) = match extreme {
            Extreme::Min => (
                "The least value, or the `n` least.",
                "The value of the row with the least key, or of the `n` such rows.",
            ),
            Extreme::Max => (
                "The greatest value, or the `n` greatest.",
                "The value of the row with the greatest key, or of the `n` such rows.",
            ),
        };
        registry
            .function(extreme.name(), summary)
            .aggregate("(T) -> T", move |site| min_or_max(site, extreme))
            .aggregate("(T, bigint) -> array(T)", move |site| top(site, extreme, 0));
        registry
            .function(name_by, summary_by)
            .aggregate("(V, T) -> V", move |site| best(site, name_by, extreme, 1))
            .aggregate("(V, T, bigint) -> array(V)", move |site| {
                top(site, extreme, 1)
            });
    }
    registry
        .function("arbitrary", "Any one value that is not NULL.")
        .alias("any_value")
        .aggregate("(T) -> T", |site| arbitrary(site, 0));
}

/// Any one value of an argument.
pub fn arbitrary(site: &Site, index: usize) -> Result<Expr> {
    let values = &site.args[index];
    call_of(
        site,
        "arbitrary",
        First,
        vec![values.expr.clone()],
        &values.ty,
    )
}

fn min_or_max(site: &Site, extreme: Extreme) -> Result<Expr> {
    let ty = &if_orderable(site, &site.args[0].ty)?;
    let name = format!("{}_value", extreme.name());
    match (ty.arrow(), extreme) {
        (DataType::Float32 | DataType::Float64, _) => {
            let values = site.cast(site.args[0].clone(), &Type::Double)?.expr;
            let chosen = call_of(site, &name, Float(extreme), vec![values], &Type::Double)?;
            Ok(match ty {
                Type::Real => cast(chosen, DataType::Float32),
                _ => chosen,
            })
        }
        (other, _) if other.is_nested() || other.is_null() => best(site, &name, extreme, 0),
        (_, Extreme::Min) => site.aggregate(min_udaf(), site.exprs()),
        (_, Extreme::Max) => site.aggregate(max_udaf(), site.exprs()),
    }
}

fn best(site: &Site, name: &str, extreme: Extreme, key: usize) -> Result<Expr> {
    let returns = if_orderable(site, &site.args[key].ty)?;
    call_of(site, name, Best { extreme, key }, site.exprs(), &returns)
}

fn top(site: &Site, extreme: Extreme, key: usize) -> Result<Expr> {
    let name = format!("{}_n", extreme.name());
    let returns = if_orderable(site, &site.args[key].ty)?;
    call_of(site, &name, Top { extreme, key }, site.exprs(), &returns)
}

/// NaN is the result only if there is nothing else.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Float(Extreme);

impl Fold for Float {
    type Input = f64;
    type State = f64;

    fn empty(&self) -> f64 {
        f64::NAN
    }

    fn inputs(&self, arguments: &[ArrayRef]) -> Result<impl Deref<Target = [f64]>> {
        Ok(native::<f64>(&arguments[0]))
    }

    #[inline]
    fn add(&self, best: &mut f64, value: f64) -> Result<()> {
        let is_better = match self.0 {
            Extreme::Min => value < *best,
            Extreme::Max => value > *best,
        };
        if is_better || best.is_nan() {
            *best = value;
        }
        Ok(())
    }

    fn merge(&self, best: &mut f64, other: &f64) -> Result<()> {
        self.add(best, *other)
    }

    fn finish(&self, best: Vec<f64>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        Ok(f64::save(best, nulls))
    }
}

/// For each group, the first row that no later one beats.
fn winners(rows: &Collected, beats: impl Fn(usize, usize) -> bool) -> Vec<u32> {
    let mut winners = vec![NO_VALUE; rows.group_count];
    for (row, group) in rows.groups.iter().enumerate() {
        let winner = &mut winners[*group as usize];
        if *winner == NO_VALUE || beats(row, *winner as usize) {
            *winner = row as u32;
        }
    }
    winners
}

fn keep_winners(rows: &Collected, beats: impl Fn(usize, usize) -> bool) -> Result<Collected> {
    let mut winners = winners(rows, beats);
    winners.retain(|row| *row != NO_VALUE);
    rows.pick(&winners)
}

#[derive(Debug, Serialize, Deserialize)]
pub struct First;

impl Collector for First {
    fn required(&self) -> &'static [usize] {
        &[0]
    }

    fn reduce(&self, rows: Collected) -> Result<Collected> {
        keep_winners(&rows, |_, _| false)
    }

    fn finish(&self, rows: Collected, _: &Type) -> Result<ArrayRef> {
        pick(&rows.columns[0], &winners(&rows, |_, _| false))
    }
}

/// The first argument of the row with the best argument number `key`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Best {
    extreme: Extreme,
    key: usize,
}

impl Collector for Best {
    fn required(&self) -> &'static [usize] {
        if self.key == 0 { &[0] } else { &[1] }
    }

    fn reduce(&self, rows: Collected) -> Result<Collected> {
        let keys = self.extreme.keys(&rows.columns[self.key])?;
        keep_winners(&rows, |row, winner| {
            self.extreme.rank(keys.get(row), keys.get(winner)).is_lt()
        })
    }

    fn finish(&self, rows: Collected, returns: &Type) -> Result<ArrayRef> {
        First.finish(rows, returns)
    }
}

/// Like [`Best`], for as many rows as the argument after the key says in a group's first row.
#[derive(Debug, Serialize, Deserialize)]
pub struct Top {
    extreme: Extreme,
    key: usize,
}

impl Collector for Top {
    fn required(&self) -> &'static [usize] {
        if self.key == 0 { &[0, 1] } else { &[1, 2] }
    }

    fn reduce(&self, rows: Collected) -> Result<Collected> {
        let keys = self.extreme.keys(&rows.columns[self.key])?;
        let wanted = native::<i64>(&rows.columns[self.key + 1]);
        let rank = |left: &u32, right: &u32| {
            let (left_key, right_key) = (keys.get(*left as usize), keys.get(*right as usize));
            self.extreme.rank(left_key, right_key).then(left.cmp(right))
        };
        let mut groups = rows.by_group()?;
        let mut kept = Vec::new();
        for group in 0..groups.rows() {
            let range = groups.range(group);
            let mut candidates = &mut groups.positions[range];
            let Some(n) = candidates.first().map(|row| wanted[*row as usize]) else {
                continue;
            };
            if !(1..=MAX_N).contains(&n) {
                bail!(
                    InvalidFunctionArgument,
                    "The last argument of {} must be from 1 to {MAX_N}; found {n}",
                    self.extreme.name()
                );
            }
            if candidates.len() > n as usize {
                candidates = candidates.select_nth_unstable_by(n as usize, rank).0;
            }
            candidates.sort_unstable_by(rank);
            kept.extend_from_slice(candidates);
        }
        rows.pick(&kept)
    }

    fn finish(&self, rows: Collected, returns: &Type) -> Result<ArrayRef> {
        rows.by_group()?.take(returns, &rows.columns[0])
    }
}
