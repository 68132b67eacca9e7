//! `reduce_agg`.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::logical_expr::Expr;
use sandbar_common::Result;
use serde::{Deserialize, Serialize};

use super::{Collected, Collector, call_of};
use crate::functions::lambda::fold_runs;
use crate::functions::nested::{NO_VALUE, Picked, pick};
use crate::functions::{Lambda, Registry, Site};
use crate::types::Type;

/// A large group is folded in runs of this many rows, side by side, and their states combined.
const RUN_LENGTH: usize = 1024;

pub(super) fn define(registry: &mut Registry) {
    registry
        .function(
            "reduce_agg",
            "Folds the values into states, which a second function combines.",
        )
        .aggregate("(T, S, function(S,T,S), function(S,S,S)) -> S", reduce_agg);
}

fn reduce_agg(site: &Site) -> Result<Expr> {
    let reduce = Reduce {
        step: site.lambda(2)?,
        combine: site.lambda(3)?,
        run_length: if site.is_ordered() {
            usize::MAX
        } else {
            RUN_LENGTH
        },
    };
    let name = format!("reduce_agg[{}, {}]", reduce.step, reduce.combine);
    let arguments = site.args[..2].iter().map(|it| it.expr.clone()).collect();
    call_of(site, &name, reduce, arguments, &site.returns)
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reduce {
    step: Arc<Lambda>,
    combine: Arc<Lambda>,
    run_length: usize,
}

impl Collector for Reduce {
    fn required(&self) -> &'static [usize] {
        &[0, 1]
    }

    fn finish(&self, rows: Collected, _: &Type) -> Result<ArrayRef> {
        let groups = rows.by_group()?;
        let mut starts = Vec::new();
        let mut first_runs = vec![NO_VALUE; groups.rows()];
        let later_runs = Picked::new(groups.rows(), groups.nulls.clone(), |group, out| {
            let first = starts.len() as u32;
            starts.extend(
                groups
                    .range(group)
                    .step_by(self.run_length)
                    .map(|at| at as i32),
            );
            first_runs[group] = first;
            out.extend(first + 1..starts.len() as u32);
            Ok(())
        })?;
        let first_rows: Vec<_> = starts
            .iter()
            .map(|at| groups.positions[*at as usize])
            .collect();
        starts.push(groups.positions.len() as i32);
        let runs = Picked {
            offsets: OffsetBuffer::new(starts.into()),
            positions: groups.positions,
            nulls: None,
        };
        let initial = pick(&rows.columns[1], &first_rows)?;
        let states = fold_runs(&initial, &runs, &rows.columns[0], |pair, _| {
            self.step.apply(pair)
        })?;
        let first_states = pick(&states, &first_runs)?;
        fold_runs(&first_states, &later_runs, &states, |pair, _| {
            self.combine.apply(pair)
        })
    }
}
