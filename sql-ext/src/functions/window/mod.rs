//! Window functions. DataFusion's stream through a partition, so they serve wherever they can:
//! with constant offsets and defaults, and with NULLs respected.

mod evaluators;
mod filtered;
mod matches;
mod pattern;
mod varying_frame;

use datafusion::common::ScalarValue;
use datafusion::functions_window::cume_dist::cume_dist_udwf;
use datafusion::functions_window::lead_lag::{lag_udwf, lead_udwf};
use datafusion::functions_window::nth_value::{first_value_udwf, last_value_udwf, nth_value_udwf};
use datafusion::functions_window::rank::{dense_rank_udwf, percent_rank_udwf, rank_udwf};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::{Expr, lit};
use sandbar_common::Result;

use crate::functions::{Registry, Site};
use evaluators::Kind;
pub use evaluators::Positional;
pub use filtered::Filtered;
pub use pattern::Pattern;
pub use varying_frame::{Edge, Framed, VaryingFrame};

pub(super) fn define(registry: &mut Registry) {
    registry.topic("Window");
    registry
        .function(
            "row_number",
            "The number of the row in its partition, from 1.",
        )
        .window("() -> bigint", |site| {
            site.window(row_number_udwf(), vec![])
        });
    registry
        .function(
            "rank",
            "One more than the number of rows that sort before this one.",
        )
        .window("() -> bigint", |site| site.window(rank_udwf(), vec![]));
    registry
        .function("dense_rank", "The rank, without gaps after ties.")
        .window("() -> bigint", |site| {
            site.window(dense_rank_udwf(), vec![])
        });
    registry
        .function("percent_rank", "The rank, scaled to run from 0 to 1.")
        .window("() -> double", |site| {
            site.window(percent_rank_udwf(), vec![])
        });
    registry
        .function(
            "cume_dist",
            "The share of rows that sort before this one or with it.",
        )
        .window("() -> double", |site| site.window(cume_dist_udwf(), vec![]));
    registry
        .function("$matches", "Runs the pattern of MATCH_RECOGNIZE.")
        .window("(varchar, array(boolean)) -> row(bigint,varchar)", |site| {
            site.window(Kind::Matches.udwf(site), site.exprs())
        });
    registry
        .function("ntile", "Which of `n` even buckets the row is in, from 1.")
        .window("(bigint) -> bigint", |site| {
            site.window(Kind::Ntile.udwf(site), site.exprs())
        });
    for (kind, summary) in [
        (Kind::Lag, "The value some rows earlier, or a default."),
        (Kind::Lead, "The value some rows later, or a default."),
    ] {
        registry
            .function(kind.name(), summary)
            .window("(T) -> T", move |site| shifted(site, kind))
            .window("(T, bigint) -> T", move |site| shifted(site, kind))
            .window("(T, bigint, T) -> T", move |site| shifted(site, kind));
    }
    registry
        .function("first_value", "The first value of the frame.")
        .window("(T) -> T", |site| match site.ignores_nulls() {
            true => site.window(
                Kind::NthValue.udwf(site),
                [site.exprs(), vec![lit(1i64)]].concat(),
            ),
            false => site.window(first_value_udwf(), site.exprs()),
        });
    registry
        .function("last_value", "The last value of the frame.")
        .window("(T) -> T", |site| match site.ignores_nulls() {
            true => site.window(Kind::LastValue.udwf(site), site.exprs()),
            false => site.window(last_value_udwf(), site.exprs()),
        });
    registry
        .function("nth_value", "The value at a position of the frame, from 1.")
        .window("(T, bigint) -> T", |site| match streams(site) {
            true => site.window(nth_value_udwf(), site.exprs()),
            false => site.window(Kind::NthValue.udwf(site), site.exprs()),
        });
}

/// Whether DataFusion's function serves a call whose second argument is an offset.
fn streams(site: &Site) -> bool {
    let is_plain = |index: usize| match site.constant(index) {
        Some(ScalarValue::Int64(Some(offset))) if index == 1 => *offset > 0,
        constant => index > 1 && constant.is_some(),
    };
    !site.ignores_nulls() && (1..site.args.len()).all(is_plain)
}

fn shifted(site: &Site, kind: Kind) -> Result<Expr> {
    let function = match (streams(site), kind) {
        (true, Kind::Lag) => lag_udwf(),
        (true, _) => lead_udwf(),
        (false, _) => kind.udwf(site),
    };
    site.window(function, site.exprs())
}
