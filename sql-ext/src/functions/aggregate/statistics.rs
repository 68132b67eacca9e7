//! Moments, covariance and regression. States hold means and sums of deviations, which stay
//! accurate where sums of powers would cancel (Welford; Pébay for merging).

use std::ops::Deref;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::functions::math::expr_fn::{exp, ln};

use datafusion::logical_expr::{Expr, cast};
use sandbar_common::Result;
use serde::{Deserialize, Serialize};

use super::sum::{count_of, sum_of_doubles};
use super::{Algorithm, Fold, call_of, native};
use crate::functions::{Registry, Site};
use crate::types::Type;

/// The result for a state of at least one row.
type Formula<const N: usize> = fn([f64; N]) -> Option<f64>;

// A fold below holds its position in one of these tables.
const SPREADS: [(&str, Option<&str>, &str, Formula<3>); 4] = [
    (
        "var_samp",
        Some("variance"),
        "The sample variance.",
        |[n, _, m2]| (n > 1.0).then(|| m2 / (n - 1.0)),
    ),
    ("var_pop", None, "The population variance.", |[n, _, m2]| {
        Some(m2 / n)
    }),
    (
        "stddev_samp",
        Some("stddev"),
        "The sample standard deviation.",
        |[n, _, m2]| (n > 1.0).then(|| (m2 / (n - 1.0)).sqrt()),
    ),
    (
        "stddev_pop",
        None,
        "The population standard deviation.",
        |[n, _, m2]| Some((m2 / n).sqrt()),
    ),
];

const SHAPES: [(&str, &str, Formula<5>); 2] = [
    ("skewness", "The skewness.", |[n, _, m2, m3, _]| {
        (n > 2.0).then(|| n.sqrt() * m3 / m2.powf(1.5))
    }),
    (
        "kurtosis",
        "The unbiased estimate of the excess kurtosis.",
        |[n, _, m2, _, m4]| {
            let divisor = (n - 2.0) * (n - 3.0);
            let kurtosis = (n - 1.0) * n * (n + 1.0) / divisor * m4 / (m2 * m2);
            (n > 3.0).then(|| kurtosis - 3.0 * ((n - 1.0) * (n - 1.0)) / divisor)
        },
    ),
];

const PAIRS: [(&str, &str, Formula<6>); 5] = [
    ("covar_samp", "The sample covariance.", |[n, .., xy]| {
        (n > 1.0).then(|| xy / (n - 1.0))
    }),
    ("covar_pop", "The population covariance.", |[n, .., xy]| {
        Some(xy / n)
    }),
    (
        "corr",
        "The correlation coefficient.",
        |[.., xx, yy, xy]| finite(xy / xx.sqrt() / yy.sqrt()),
    ),
    (
        "regr_slope",
        "The slope of the least-squares line of `(y, x)`.",
        |[.., xx, _, xy]| finite(xy / xx),
    ),
    (
        "regr_intercept",
        "The intercept of the least-squares line of `(y, x)`.",
        |[_, mean_x, mean_y, xx, _, xy]| finite(mean_y - xy / xx * mean_x),
    ),
];

pub(super) fn define(registry: &mut Registry) {
    for (position, (name, alias, summary, _)) in SPREADS.into_iter().enumerate() {
        let plan = move |site: &Site| on_doubles(site, name, Spread(position));
        let function = registry
            .function(name, summary)
            .aggregate("(bigint) -> double", plan)
            .aggregate("(double) -> double", plan);
        if let Some(alias) = alias {
            function.alias(alias);
        }
    }

    for (position, (name, summary, _)) in SHAPES.into_iter().enumerate() {
        let plan = move |site: &Site| on_doubles(site, name, Shape(position));
        registry
            .function(name, summary)
            .aggregate("(bigint) -> double", plan)
            .aggregate("(double) -> double", plan);
    }

    for (position, (name, summary, _)) in PAIRS.into_iter().enumerate() {
        let plan = move |site: &Site| on_doubles(site, name, Pairs(position));
        registry
            .function(name, summary)
            .aggregate("(double, double) -> double", plan)
            .aggregate("(real, real) -> real", plan);
    }

    registry
        .function("geometric_mean", "The geometric mean.")
        .aggregate("(bigint) -> double", geometric_mean)
        .aggregate("(double) -> double", geometric_mean)
        .aggregate("(real) -> real", geometric_mean);
}

fn finite(value: f64) -> Option<f64> {
    value.is_finite().then_some(value)
}

fn as_doubles(site: &Site) -> Result<Vec<Expr>> {
    let arguments = site.args.iter().cloned();
    arguments
        .map(|it| Ok(site.cast(it, &Type::Double)?.expr))
        .collect()
}

fn as_result(site: &Site, double: Expr) -> Expr {
    match site.returns {
        Type::Real => cast(double, DataType::Float32),
        _ => double,
    }
}

fn on_doubles(site: &Site, name: &str, statistic: impl Into<Algorithm>) -> Result<Expr> {
    let result = call_of(site, name, statistic, as_doubles(site)?, &Type::Double)?;
    Ok(as_result(site, result))
}

fn geometric_mean(site: &Site) -> Result<Expr> {
    let logarithms = ln(as_doubles(site)?.remove(0));
    let count = count_of(site, logarithms.clone())?;
    let mean = sum_of_doubles(site, "sum", logarithms)? / cast(count, DataType::Float64);
    Ok(as_result(site, exp(mean)))
}

fn evaluate<const N: usize>(states: Vec<[f64; N]>, formula: Formula<N>) -> Result<ArrayRef> {
    let results = states
        .into_iter()
        .map(|state| formula(state).filter(|_| state[0] > 0.0));
    Ok(Arc::new(results.collect::<Float64Array>()))
}

/// The count, the mean, and the sum of squared deviations.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spread(usize);

impl Fold for Spread {
    type Input = f64;
    type State = [f64; 3];

    fn empty(&self) -> Self::State {
        [0.0; 3]
    }

    fn inputs(&self, arguments: &[ArrayRef]) -> Result<impl Deref<Target = [f64]>> {
        Ok(native::<f64>(&arguments[0]))
    }

    #[inline]
    fn add(&self, [n, mean, m2]: &mut Self::State, value: f64) -> Result<()> {
        let delta = value - *mean;
        *n += 1.0;
        *mean += delta / *n;
        *m2 += delta * (value - *mean);
        Ok(())
    }

    fn merge(&self, state: &mut Self::State, other: &Self::State) -> Result<()> {
        let ([a, a_mean, a2], [b, b_mean, b2]) = (*state, *other);
        let (n, delta) = (a + b, b_mean - a_mean);
        *state = match a == 0.0 {
            true => *other,
            false => [
                n,
                a_mean + delta * b / n,
                a2 + b2 + delta * delta * a * b / n,
            ],
        };
        Ok(())
    }

    fn finish(&self, states: Vec<Self::State>, _: Option<NullBuffer>) -> Result<ArrayRef> {
        evaluate(states, SPREADS[self.0].3)
    }
}

/// The count, the mean, and the sums of the second to fourth powers of the deviations.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shape(usize);

impl Fold for Shape {
    type Input = f64;
    type State = [f64; 5];

    fn empty(&self) -> Self::State {
        [0.0; 5]
    }

    fn inputs(&self, arguments: &[ArrayRef]) -> Result<impl Deref<Target = [f64]>> {
        Ok(native::<f64>(&arguments[0]))
    }

    fn add(&self, state: &mut Self::State, value: f64) -> Result<()> {
        self.merge(state, &[1.0, value, 0.0, 0.0, 0.0])
    }

    fn merge(&self, state: &mut Self::State, other: &Self::State) -> Result<()> {
        let ([a, a_mean, a2, a3, a4], [b, b_mean, b2, b3, b4]) = (*state, *other);
        let (n, delta) = (a + b, b_mean - a_mean);
        let step = delta / n;
        let spread = delta * step * a * b;
        let m3 = a3 + b3 + spread * step * (a - b) + 3.0 * step * (a * b2 - b * a2);
        let m4 = a4
            + b4
            + spread * step * step * (a * a - a * b + b * b)
            + 6.0 * step * step * (a * a * b2 + b * b * a2)
            + 4.0 * step * (a * b3 - b * a3);
        *state = match a == 0.0 {
            true => *other,
            false => [n, a_mean + step * b, a2 + b2 + spread, m3, m4],
        };
        Ok(())
    }

    fn finish(&self, states: Vec<Self::State>, _: Option<NullBuffer>) -> Result<ArrayRef> {
        evaluate(states, SHAPES[self.0].2)
    }
}

/// The count, the means of x and y, and the sums of the products of deviations: xx, yy and xy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pairs(usize);

impl Fold for Pairs {
    type Input = (f64, f64);
    type State = [f64; 6];

    fn empty(&self) -> Self::State {
        [0.0; 6]
    }

    fn inputs(&self, arguments: &[ArrayRef]) -> Result<impl Deref<Target = [(f64, f64)]>> {
        let (y, x) = (native::<f64>(&arguments[0]), native::<f64>(&arguments[1]));
        Ok(x.iter().copied().zip(y.iter().copied()).collect::<Vec<_>>())
    }

    #[inline]
    fn add(&self, state: &mut Self::State, (x, y): (f64, f64)) -> Result<()> {
        let [n, mean_x, mean_y, xx, yy, xy] = state;
        let (delta_x, delta_y) = (x - *mean_x, y - *mean_y);
        *n += 1.0;
        *mean_x += delta_x / *n;
        *mean_y += delta_y / *n;
        *xx += delta_x * (x - *mean_x);
        *yy += delta_y * (y - *mean_y);
        *xy += delta_x * (y - *mean_y);
        Ok(())
    }

    fn merge(&self, state: &mut Self::State, other: &Self::State) -> Result<()> {
        let ([a, a_x, a_y, a_xx, a_yy, a_xy], [b, b_x, b_y, b_xx, b_yy, b_xy]) = (*state, *other);
        let (n, delta_x, delta_y) = (a + b, b_x - a_x, b_y - a_y);
        let weight = a * b / n;
        *state = match a == 0.0 {
            true => *other,
            false => [
                n,
                a_x + delta_x * b / n,
                a_y + delta_y * b / n,
                a_xx + b_xx + delta_x * delta_x * weight,
                a_yy + b_yy + delta_y * delta_y * weight,
                a_xy + b_xy + delta_x * delta_y * weight,
            ],
        };
        Ok(())
    }

    fn finish(&self, states: Vec<Self::State>, _: Option<NullBuffer>) -> Result<ArrayRef> {
        evaluate(states, PAIRS[self.0].2)
    }
}
