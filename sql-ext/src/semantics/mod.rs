//! What an expression means.
//!
//! DataFusion plans clauses and finds columns, but it never chooses a type, a cast or a function.
//! [`Expressions`] takes each expression out of the syntax tree, and binds it when DataFusion asks
//! for it. The [`Builder`] that it binds with holds Trino's rules, a file for each family.

mod arithmetic;
mod bind;
mod builder;
mod cast;
mod choice;
pub(crate) mod compare;
mod comparison;
mod conditional;
mod constructors;
mod decimals;
mod errors;
mod keys;
mod recipe;
mod subqueries;
mod volatile;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use sandbar_common::{Result, error};
use serde::{Deserialize, Serialize};

use crate::types::Zone;
use crate::types::pg::Directory;
pub(crate) use bind::{Expressions, decimal_literal, trim_function};
pub(crate) use builder::Builder;
pub(crate) use cast::cast_array;
pub use errors::{can_fail, guard_conditions};
pub(crate) use errors::{guard, is_caught_by_try};
pub(crate) use recipe::Recipe;
pub(crate) use subqueries::{identity, mark_lateral};

/// What the meaning of one statement depends on, beyond its text and its tables.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    pub zone: Zone,
    /// When the statement started, in microseconds since the epoch.
    pub start_micros: i64,
    pub user: String,
    pub catalog: Option<String>,
    pub schema: Option<String>,
    /// How many steps `WITH RECURSIVE` may take.
    pub max_recursion_depth: u32,
    #[serde(skip)]
    pub directory: Option<Arc<dyn Directory>>,
}

impl Default for Session {
    fn default() -> Self {
        Self {
            zone: Zone::UTC,
            start_micros: 0,
            user: String::new(),
            catalog: None,
            schema: None,
            max_recursion_depth: 0,
            directory: None,
        }
    }
}

impl Session {
    pub(crate) fn directory(&self) -> Result<&dyn Directory> {
        let missing = || error!(NotSupported, "This expression cannot read the catalog");
        self.directory.as_deref().ok_or_else(missing)
    }

    /// For kernels that depend on no session.
    fn none() -> Arc<Self> {
        Arc::default()
    }
}

/// Gives Trino's semantics to a builder that has DataFusion's default features.
pub fn configure(mut builder: SessionStateBuilder, time_zone: &str) -> SessionStateBuilder {
    let options = builder.config().get_or_insert_default().options_mut();
    options.sql_parser.default_null_ordering = "nulls_last".into();
    options.execution.time_zone = Some(time_zone.into());
    // It compares the metadata of fields, which means nothing once a statement is planned.
    options.execution.skip_physical_aggregate_schema_check = true;

    // When `grouping()` has been matched with the keys as they are written.
    let rules = &mut builder.analyzer().get_or_insert_default().rules;
    rules.push(Arc::new(keys::NormalizeKeys));
    // After the keys, so that it moves them as they are and its own are left alone.
    rules.push(Arc::new(subqueries::Decorrelate));
    rules.push(Arc::new(volatile::PinVolatileFilters));
    builder
}
