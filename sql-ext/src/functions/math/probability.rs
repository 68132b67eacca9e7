//! Distributions and confidence intervals.

use std::f64::consts::SQRT_2;

use sandbar_common::{Result, error};
use statrs::function::{beta, erf};

use crate::functions::Registry;
use crate::functions::kernel::require;

/// Trino's inverse stops this close to the answer.
const INVERSE_ACCURACY: f64 = 1e-9;

pub(super) fn define(registry: &mut Registry) {
    const OF_THREE: &str = "(double, double, double) -> double";
    registry
        .function(
            "normal_cdf",
            "The normal distribution's probability up to a value: mean, standard deviation, value.",
        )
        .scalar(OF_THREE, |call| call.map(normal_cdf));
    registry
        .function(
            "inverse_normal_cdf",
            "The inverse of `normal_cdf`: mean, standard deviation, probability.",
        )
        .scalar(OF_THREE, |call| call.map(inverse_normal_cdf));
    registry
        .function(
            "beta_cdf",
            "The beta distribution's probability up to a value: a, b, value.",
        )
        .scalar(OF_THREE, |call| call.map(beta_cdf));
    registry
        .function(
            "inverse_beta_cdf",
            "The inverse of `beta_cdf`: a, b, probability.",
        )
        .scalar(OF_THREE, |call| call.map(inverse_beta_cdf));
    registry
        .function(
            "wilson_interval_lower",
            "The lower bound of the Wilson score interval: successes, trials, z-score.",
        )
        .scalar("(bigint, bigint, double) -> double", |call| {
            call.map(|trials: (i64, i64, f64)| wilson_bound(trials, -1.0))
        });
    registry
        .function(
            "wilson_interval_upper",
            "The upper bound of the Wilson score interval: successes, trials, z-score.",
        )
        .scalar("(bigint, bigint, double) -> double", |call| {
            call.map(|trials: (i64, i64, f64)| wilson_bound(trials, 1.0))
        });
}

fn normal_cdf((mean, deviation, value): (f64, f64, f64)) -> Result<f64> {
    require(deviation > 0.0, "The standard deviation must be positive")?;
    Ok(0.5 * (1.0 + libm::erf((value - mean) / (deviation * SQRT_2))))
}

fn inverse_normal_cdf((mean, deviation, probability): (f64, f64, f64)) -> Result<f64> {
    require(
        probability > 0.0 && probability < 1.0,
        "The probability must be between 0 and 1",
    )?;
    require(deviation > 0.0, "The standard deviation must be positive")?;
    Ok(mean + deviation * SQRT_2 * erf::erf_inv(2.0 * probability - 1.0))
}

fn beta_cdf((a, b, value): (f64, f64, f64)) -> Result<f64> {
    require(
        a > 0.0 && b > 0.0,
        "The beta distribution's a and b must be positive",
    )?;
    require(
        (0.0..=1.0).contains(&value),
        "The value must be from 0 to 1",
    )?;
    beta::checked_beta_reg(a, b, value).map_err(|error| error!(InvalidFunctionArgument, "{error}"))
}

fn inverse_beta_cdf((a, b, probability): (f64, f64, f64)) -> Result<f64> {
    beta_cdf((a, b, probability))?;
    if probability == 0.0 || probability == 1.0 {
        return Ok(probability);
    }
    let at = |x| {
        Ok(Point {
            x,
            y: beta_cdf((a, b, x))? - probability,
        })
    };
    let middle = at(0.5)?;
    match middle.y > 0.0 {
        true => find_root(at(0.0)?, middle, at),
        false => find_root(middle, at(1.0)?, at),
    }
}

#[derive(Clone, Copy)]
struct Point {
    x: f64,
    y: f64,
}

/// Brent's method. Trino's answer is that of this method at its accuracy, so a more exact one
/// would differ from it in the tenth digit.
fn find_root(low: Point, high: Point, at: impl Fn(f64) -> Result<Point>) -> Result<f64> {
    let (mut previous, mut best, mut opposite) = (low, high, low);
    let mut step = high.x - low.x;
    let mut older_step = step;
    loop {
        if opposite.y.abs() < best.y.abs() {
            (previous, best, opposite) = (best, opposite, best);
        }
        let tolerance = 2e-14 * best.x.abs() + INVERSE_ACCURACY;
        let half = 0.5 * (opposite.x - best.x);
        if half.abs() <= tolerance || best.y == 0.0 || best.y.is_nan() {
            return Ok(if best.y.is_nan() { f64::NAN } else { best.x });
        }
        let ratio = best.y / previous.y;
        let (p, q) = if previous.x == opposite.x {
            (2.0 * half * ratio, 1.0 - ratio)
        } else {
            let (q, r) = (previous.y / opposite.y, best.y / opposite.y);
            let p = ratio * (2.0 * half * q * (q - r) - (best.x - previous.x) * (r - 1.0));
            (p, (q - 1.0) * (r - 1.0) * (ratio - 1.0))
        };
        let (p, q) = if p > 0.0 { (p, -q) } else { (-p, q) };
        let interpolation_converges = older_step.abs() >= tolerance
            && previous.y.abs() > best.y.abs()
            && p < 1.5 * half * q - (tolerance * q).abs()
            && p < (0.5 * older_step * q).abs();
        (older_step, step) = if interpolation_converges {
            (step, p / q)
        } else {
            (half, half)
        };
        previous = best;
        best = at(best.x
            + if step.abs() > tolerance {
                step
            } else {
                tolerance.copysign(half)
            })?;
        if (best.y > 0.0) == (opposite.y > 0.0) {
            opposite = previous;
            step = best.x - previous.x;
            older_step = step;
        }
    }
}

fn wilson_bound((successes, trials, z): (i64, i64, f64), side: f64) -> Result<f64> {
    require(trials > 0, "The number of trials must be positive")?;
    require(
        (0..=trials).contains(&successes),
        "The number of successes must be from 0 to the number of trials",
    )?;
    require(z >= 0.0, "The z-score must not be negative")?;
    let (p, n) = (successes as f64 / trials as f64, trials as f64);
    let spread = z * (p * (1.0 - p) / n + z * z / (4.0 * n * n)).sqrt();
    Ok((p + z * z / (2.0 * n) + side * spread) / (1.0 + z * z / n))
}
