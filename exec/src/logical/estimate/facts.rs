//! What is known or guessed of a column's values, where the column is made.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, ExprSchemable};
use sandbar_columnar::ScanEstimate;

use crate::logical::columns::{Columns, Id};

#[derive(Clone, Debug)]
pub(in crate::logical) struct Facts {
    /// The distinct values in the rows that the scan's filters leave.
    pub distinct: f64,
    /// How many values those were drawn from: filters on other columns do not count.
    pub domain: f64,
    pub null_share: f64,
    pub range: Option<(f64, f64)>,
    /// The scan that the values come from unchanged, and the column's position in its estimate.
    pub origin: Option<(Arc<ScanEstimate>, usize)>,
    /// Whether a runtime filter on this column would get to a scan.
    pub reaches_scan: bool,
    pub is_aggregate: bool,
}

impl Default for Facts {
    fn default() -> Self {
        Self::of_unknown(1.0)
    }
}

impl Facts {
    /// Taken for a key, which it is most likely to be if it is joined on.
    pub fn of_unknown(rows: f64) -> Self {
        Self {
            distinct: rows.max(1.0),
            domain: rows.max(1.0),
            null_share: 0.0,
            range: None,
            origin: None,
            reaches_scan: false,
            is_aggregate: false,
        }
    }

    pub fn of_scanned(scan: &Arc<ScanEstimate>, position: usize) -> Self {
        let column = &scan.columns[position];
        let domain = (column.distinct * column.kept).max(1.0);
        let rows = scan.scanned_rows * column.kept;
        let sampled = scan
            .sample
            .as_ref()
            .and_then(|sample| sample.distinct_passing(&[position]));
        let distinct = thinned(domain, rows, scan.rows / rows);
        Self {
            distinct: distinct.min(sampled.unwrap_or(distinct)).max(1.0),
            domain,
            null_share: column.null_share,
            range: column.range,
            origin: Some((Arc::clone(scan), position)),
            reaches_scan: true,
            is_aggregate: false,
        }
    }

    /// The inputs are taken to draw on one domain, unless each has a constant of its own.
    pub fn of_union<'a>(inputs: impl Iterator<Item = &'a Self>) -> Self {
        let inputs: Vec<_> = inputs.collect();
        let widest = inputs.iter().map(|input| input.domain).fold(1.0, f64::max);
        let distinct: f64 = inputs.iter().map(|input| input.distinct).sum();
        let domain = if widest > 1.0 { widest } else { distinct };
        let ranges = inputs.iter().filter_map(|input| input.range);
        Self {
            distinct: distinct.min(domain),
            range: ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))),
            reaches_scan: inputs.iter().any(|input| input.reaches_scan),
            is_aggregate: inputs.iter().any(|input| input.is_aggregate),
            ..Self::of_unknown(domain)
        }
    }
}

/// The distinct values that are left when a random `share` of the rows is kept.
pub(in crate::logical) fn thinned(distinct: f64, rows: f64, share: f64) -> f64 {
    if share >= 1.0 || share.is_nan() {
        return distinct;
    }
    let copies = (rows / distinct).max(1.0);
    (distinct * (1.0 - (1.0 - share).powf(copies))).max(1.0)
}

/// The scan that all the columns come from, and their positions in its estimate.
pub(super) fn common_origin<'a>(columns: &[&'a Facts]) -> Option<(&'a ScanEstimate, Vec<usize>)> {
    let (scan, _) = columns.first()?.origin.as_ref()?;
    let positions = columns.iter().map(|facts| {
        let (other, position) = facts.origin.as_ref()?;
        Arc::ptr_eq(scan, other).then_some(*position)
    });
    let positions = positions.collect::<Option<Vec<_>>>()?;
    Some((scan.as_ref(), positions))
}

impl Columns {
    pub(in crate::logical) fn facts_of(&self, expr: &Expr) -> Facts {
        if let Some(id) = self.id(expr) {
            return self[id].facts.clone();
        }
        let is_integer = |expr: &Expr| expr.get_type(self).is_ok_and(|of| of.is_integer());
        if let Expr::Cast(cast) = expr {
            let mut facts = self.facts_of(&cast.expr);
            if !is_integer(expr) || !is_integer(&cast.expr) {
                (facts.range, facts.reaches_scan) = (None, false);
            }
            return facts;
        }
        let mut facts = Facts::default();
        let decisive = match expr {
            Expr::Case(case) => {
                facts = Facts::of_unknown(case.when_then_expr.len() as f64 + 1.0);
                let results = case.when_then_expr.iter().map(|(_, then)| then.as_ref());
                self.used_by(results.chain(case.else_expr.as_deref()))
            }
            _ => self.used_by([expr]),
        };
        for input in decisive.into_iter().map(|id| &self[id].facts) {
            facts.distinct = facts.distinct.max(input.distinct);
            facts.domain = facts.domain.max(input.domain);
            facts.is_aggregate |= input.is_aggregate;
        }
        facts
    }

    /// The distinct combinations of `keys` in `rows` rows. Tables are taken to be independent, and
    /// each one's sample tells how its own columns go together.
    pub(in crate::logical) fn groups(&self, keys: &[Id], rows: f64) -> f64 {
        let mut by_scan: Vec<Vec<&Facts>> = Vec::new();
        let mut groups = 1.0;
        for id in keys {
            let facts = &self[*id].facts;
            let Some((scan, _)) = &facts.origin else {
                groups *= match self.type_of(*id) {
                    DataType::Boolean => 2.0,
                    _ => facts.distinct,
                };
                continue;
            };
            let is_same = |other: &Facts| {
                other
                    .origin
                    .as_ref()
                    .is_some_and(|o| Arc::ptr_eq(&o.0, scan))
            };
            match by_scan.iter_mut().find(|columns| is_same(columns[0])) {
                Some(columns) => columns.push(facts),
                None => by_scan.push(vec![facts]),
            }
        }
        for columns in by_scan {
            let independent: f64 = columns.iter().map(|facts| facts.distinct).product();
            let together = common_origin(&columns).and_then(|(scan, positions)| {
                Some(
                    scan.sample
                        .as_ref()?
                        .distinct_passing(&positions)?
                        .min(scan.rows),
                )
            });
            groups *= together.unwrap_or(independent).min(independent).max(1.0);
        }
        groups.min(rows).max(1.0)
    }
}
