//! Functions of doubles. Outside its domain each gives NaN or an infinity, never an error.

use std::f64::consts;

use sandbar_columnar::Operation;
use sandbar_common::Result;

use crate::functions::{Registry, Site};
use crate::types::Typed;

pub(super) fn define(registry: &mut Registry) {
    for (name, description, value) in [
        ("e", "Euler's number.", consts::E),
        ("pi", "The constant π.", consts::PI),
        ("infinity", "Positive infinity.", f64::INFINITY),
        ("nan", "Not a number.", f64::NAN),
    ] {
        registry
            .function(name, description)
            .scalar("() -> double", move |call| call.map(|(): ()| Ok(value)));
    }
    unary(registry, "sqrt", "The square root.", f64::sqrt);
    unary(registry, "cbrt", "The cube root.", f64::cbrt);
    unary(registry, "exp", "Euler's number to a power.", f64::exp);
    unary(registry, "ln", "The natural logarithm.", f64::ln);
    // Trino divides, so powers of two do not all give whole numbers.
    unary(registry, "log2", "The logarithm in base 2.", |x| {
        x.ln() / consts::LN_2
    });
    unary(registry, "log10", "The logarithm in base 10.", f64::log10);
    unary(
        registry,
        "degrees",
        "Converts radians to degrees.",
        f64::to_degrees,
    );
    unary(
        registry,
        "radians",
        "Converts degrees to radians.",
        f64::to_radians,
    );
    unary(registry, "sin", "The sine.", f64::sin);
    unary(registry, "cos", "The cosine.", f64::cos);
    unary(registry, "tan", "The tangent.", f64::tan);
    unary(registry, "asin", "The arc sine.", f64::asin);
    unary(registry, "acos", "The arc cosine.", f64::acos);
    unary(registry, "atan", "The arc tangent.", f64::atan);
    unary(registry, "sinh", "The hyperbolic sine.", f64::sinh);
    unary(registry, "cosh", "The hyperbolic cosine.", f64::cosh);
    unary(registry, "tanh", "The hyperbolic tangent.", f64::tanh);
    registry
        .function(
            "atan2",
            "The arc tangent of the first argument over the second.",
        )
        .infallible()
        .scalar("(double, double) -> double", |call| {
            call.map(|(y, x): (f64, f64)| Ok(y.atan2(x)))
        });
    registry
        .function(
            "log",
            "The logarithm of the second argument, in the base of the first.",
        )
        .infallible()
        .scalar("(double, double) -> double", |call| {
            call.map(|(base, x): (f64, f64)| Ok(x.ln() / base.ln()))
        });
    registry
        .function("power", "A number to a power.")
        .alias("pow")
        .infallible()
        .scalar("(double, double) -> double", |call| {
            call.map(|(base, exponent): (f64, f64)| Ok(power(base, exponent)))
        });
    registry
        .function("mod", "The remainder of a division, as `%` gives it.")
        .rewrite("(any, any) -> double", |site| Ok(modulus(site)?.expr))
        .returning(|site| Ok(modulus(site)?.ty));
    test(
        registry,
        "is_finite",
        "Whether a number is neither infinite nor NaN.",
        f64::is_finite,
    );
    test(
        registry,
        "is_infinite",
        "Whether a number is infinite.",
        f64::is_infinite,
    );
    test(registry, "is_nan", "Whether a number is NaN.", f64::is_nan);
}

fn unary(
    registry: &mut Registry,
    name: &'static str,
    description: &'static str,
    function: impl Fn(f64) -> f64 + Send + Sync + 'static,
) {
    registry
        .function(name, description)
        .infallible()
        .scalar("(double) -> double", move |call| {
            call.map(|x: f64| Ok(function(x)))
        });
}

fn test(
    registry: &mut Registry,
    name: &'static str,
    description: &'static str,
    holds: fn(f64) -> bool,
) {
    registry
        .function(name, description)
        .infallible()
        .scalar("(double) -> boolean", move |call| {
            call.map(|x: f64| Ok(holds(x)))
        });
}

/// Where C gives 1 for a base of 1 or -1, Java gives NaN.
fn power(base: f64, exponent: f64) -> f64 {
    if base.abs() == 1.0 && !exponent.is_finite() {
        f64::NAN
    } else {
        base.powf(exponent)
    }
}

fn modulus(site: &Site) -> Result<Typed> {
    let [left, right] = [0, 1].map(|index| site.args[index].clone());
    site.builder.arithmetic(Operation::Modulus, left, right)
}
