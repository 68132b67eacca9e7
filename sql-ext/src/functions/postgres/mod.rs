//! The functions of Postgres's that its clients call to browse a database. `SHOW FUNCTIONS` lists
//! Trino's only, so these have a registry of their own.

mod objects;
mod privileges;
mod session;
mod sets;
mod values;

use std::sync::LazyLock;

pub(crate) use objects::{find_object, object_name};

use super::Registry;

pub(crate) static POSTGRES: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry::default();
    objects::define(&mut registry);
    privileges::define(&mut registry);
    session::define(&mut registry);
    for function in registry.functions.values_mut() {
        function.reads_catalog = true;
    }
    sets::define(&mut registry);
    values::define(&mut registry);
    registry
});
