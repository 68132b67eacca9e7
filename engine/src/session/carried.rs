//! Sessions whose state the client keeps, and sends with each statement.

use std::sync::Arc;

use sandbar_common::Result;
use sandbar_sql_ext::Statement;

use super::Session;

#[derive(Clone, Debug, Default)]
pub struct Carried {
    /// `None` is the server's default, as for `schema`.
    pub catalog: Option<String>,
    pub schema: Option<String>,
    /// Names and values, to be set in order.
    pub variables: Vec<(String, String)>,
    /// What [`Session::last_used_version`] gave.
    pub used_version: Option<String>,
}

impl Session {
    /// The application id and version of the last idempotent write, as text.
    pub fn last_used_version(&self) -> Option<String> {
        self.used_versions.last()
    }

    /// Replaces the variables, and prepares the statement that the next one will name. As in
    /// Trino, a catalog or schema that does not exist fails only the statements that use it.
    pub fn restore(&self, carried: &Carried, prepared: Option<(&str, &Statement)>) -> Result<()> {
        if let Some((name, statement)) = prepared {
            self.prepare(&name.to_lowercase(), &Arc::new(statement.clone()))?;
        }
        if let Some(last) = &carried.used_version {
            self.used_versions.restore(last)?;
        }
        let rights = self.engine.access.rights(&self.user);
        self.update_variables(|variables, initial| {
            variables.clone_from(initial);
            let [catalog, schema] = [&carried.catalog, &carried.schema]
                .map(|name| name.as_deref().map(str::to_lowercase));
            let catalog = catalog.or_else(|| initial.catalog.clone());
            let schema = schema.as_deref().unwrap_or(initial.schema());
            variables.use_schema(catalog.as_deref().unwrap_or_default(), schema);
            variables.catalog = catalog;
            carried.variables.iter().try_for_each(|(name, value)| {
                rights.ensure_property(name)?;
                variables.set(name, value)
            })
        })
    }
}
