//! `typeof`.

use crate::functions::Registry;

pub(super) fn define(registry: &mut Registry) {
    registry.topic("Conversion");
    registry
        .function("typeof", "The name of an expression's type.")
        .scalar("(T) -> varchar", |call| {
            let name = call.types[0].to_string();
            call.map(|()| Ok(name.as_str()))
        });
}
