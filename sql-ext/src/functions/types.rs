//! `typeof`.

use crate::functions::Registry;
use crate::types::Typed;

pub(super) fn define(registry: &mut Registry) {
    registry.topic("Conversion");
    registry
        .function("typeof", "The name of an expression's type.")
        .rewrite("(T) -> varchar", |site| {
            // The argument stays, because an aggregate in it decides how many rows there are.
            let (name, value) = (
                Typed::text(&site.args[0].ty.to_string()),
                site.args[0].clone(),
            );
            Ok(site.call("$first", vec![name, value])?.expr)
        });
    registry
        .function("$first", "The first argument.")
        .infallible()
        .scalar("(varchar, any) -> varchar", |call| call.array(0));
}
