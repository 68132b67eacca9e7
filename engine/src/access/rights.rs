//! What the rules allow one user. The server's rules and the catalog's own must both agree.

use std::collections::BTreeMap;
use std::sync::Arc;

use sandbar_common::{Result, TableName, bail};

use super::ensure;
use super::grant::{Grant, is_reading};
use super::rules::{
    CatalogAccess, ForPeople, ImpersonationRule, InformationAccess, Privilege, PropertyRule,
    QueryAccess, RoutinePrivilege, Rules, TableRule, matches, whole_match,
};
use crate::run::information_schema;
use crate::session::{Variables, app_variable};
use crate::{system, temporary};

/// The schema of a catalog's functions and procedures.
const ROUTINES: &str = "system";
const PG_CATALOG: &str = "pg_catalog";

/// The default allows everything but impersonation.
#[derive(Clone, Default)]
pub(crate) struct Rights(Option<Arc<Standing>>);

pub(super) struct Standing {
    pub user: String,
    pub groups: Vec<String>,
    pub server: Option<Arc<Rules>>,
    pub catalogs: BTreeMap<String, Arc<Rules>>,
}

/// One file's rules, as they bear on one user.
#[derive(Clone, Copy)]
struct Layer<'a> {
    rules: &'a Rules,
    who: &'a Standing,
}

impl Rights {
    pub(super) fn new(standing: Standing) -> Self {
        Self(Some(Arc::new(standing)))
    }

    /// Whether there are any rules at all.
    pub fn are_limited(&self) -> bool {
        self.0.is_some()
    }

    fn server(&self) -> Option<Layer<'_>> {
        let who = self.0.as_deref()?;
        who.server.as_deref().map(|rules| Layer { rules, who })
    }

    fn layers(&self, catalog: &str) -> impl Iterator<Item = Layer<'_>> + use<'_> {
        let own = self.0.as_deref().and_then(|who| {
            let rules = who.catalogs.get(catalog)?;
            Some(Layer { rules, who })
        });
        let server = self.server().filter(|_| catalog != temporary::NAME);
        server.into_iter().chain(own)
    }

    fn all_layers(&self) -> impl Iterator<Item = Layer<'_>> {
        self.0.as_deref().into_iter().flat_map(|who| {
            let all = who.server.iter().chain(who.catalogs.values());
            all.map(move |rules| Layer { rules, who })
        })
    }

    /// Whether some rule could keep a table, or a part of one, from somebody.
    pub(crate) fn guard_data(&self) -> bool {
        self.all_layers().any(|it| !it.rules.is_only_read_only)
    }

    /// For the message: broken rules deny everything in any case.
    pub(crate) fn ensure_intact(&self, catalog: &str) -> Result<()> {
        if self.layers(catalog).any(|layer| layer.rules.is_broken) {
            bail!(
                ConfigurationInvalid,
                "The access rules or the groups cannot be read, so access is denied. The server's \
                 log says why"
            );
        }
        Ok(())
    }

    pub(crate) fn ensure_catalog(&self, catalog: &str) -> Result<()> {
        self.ensure_intact(catalog)?;
        let reaches = |layer: Layer| layer.reaches(catalog, CatalogAccess::ReadOnly);
        ensure(self.layers(catalog).all(reaches), || {
            format!("access catalog {catalog}")
        })
    }

    pub fn sees_catalog(&self, catalog: &str) -> bool {
        self.layers(catalog).all(|it| it.sees(catalog, None))
    }

    pub fn sees_schema(&self, catalog: &str, schema: &str) -> bool {
        let schema = Some(schema).filter(|it| *it != PG_CATALOG && !is_listing(catalog, it));
        self.layers(catalog).all(|it| it.sees(catalog, schema))
    }

    pub fn owns_schema(&self, catalog: &str, schema: &str) -> bool {
        self.layers(catalog).all(|it| it.owns(catalog, schema))
    }

    /// Whether the user has any privilege on it.
    pub fn sees_table(&self, name: &TableName) -> bool {
        self.layers(&name.catalog)
            .all(|layer| layer.allows(name, CatalogAccess::ReadOnly, |all| !all.is_empty()))
    }

    pub fn has(&self, name: &TableName, wanted: Privilege) -> bool {
        let (access, implied_by) = match wanted {
            Privilege::Select => (CatalogAccess::ReadOnly, Privilege::GrantSelect),
            Privilege::GrantSelect => (CatalogAccess::ReadOnly, wanted),
            _ => (CatalogAccess::All, wanted),
        };
        let has = |all: &[Privilege]| all.contains(&wanted) || all.contains(&implied_by);
        self.layers(&name.catalog)
            .all(|layer| layer.allows(name, access, has))
    }

    /// Whether a rule that comes before that of the table refuses `part`, such as its `$history`.
    pub(crate) fn refuses_part(&self, table: &TableName, part: &TableName) -> bool {
        self.layers(&table.catalog).any(|layer| {
            let is_either = |it: &TableRule| it.is_about(table) || it.is_about(part);
            let rule = layer.first(&layer.rules.tables, is_either);
            rule.is_some_and(|rule| !rule.reads() || rule.hides_something())
        })
    }

    pub(crate) fn grant(&self, name: &TableName) -> Grant<'_> {
        if is_listing(&name.catalog, &name.schema) {
            return Grant::default();
        }
        let rules = self.layers(&name.catalog).filter_map(|it| it.rule(name));
        Grant(rules.filter(|rule| rule.hides_something()).collect())
    }

    /// Whether the user may read every row and value, and so what is derived from them.
    pub fn reads_whole(&self, name: &TableName) -> bool {
        self.has(name, Privilege::Select) && self.grant(name).is_whole()
    }

    /// For `SHOW CREATE`. As in Trino, a read-only setting allows it, and a rules file asks for the owner.
    pub(super) fn shows_definition(&self, name: &TableName) -> bool {
        let is_owner = |all: &[Privilege]| all.contains(&Privilege::Ownership);
        let allows = |layer: Layer| {
            layer.rules.is_only_read_only || layer.allows(name, CatalogAccess::All, is_owner)
        };
        self.layers(&name.catalog).all(allows) && self.grant(name).is_whole()
    }

    /// Those that listings leave out. As in Trino, one who can change a table sees all its columns.
    pub fn hidden_columns(&self, name: &TableName) -> Vec<String> {
        let rules = self.grant(name).0.into_iter();
        let rules = rules.filter(|rule| rule.privileges.iter().all(is_reading));
        Vec::from_iter(rules.flat_map(TableRule::denied).map(str::to_owned))
    }

    /// Whether any rule for this user denies a column of this name.
    pub(super) fn denies_column(&self, column: &str) -> bool {
        self.all_layers().any(|layer| {
            let mut rules = layer.own(&layer.rules.tables);
            rules.any(|rule| rule.denied().any(|it| it == column))
        })
    }

    /// A table function of a catalog's `system` schema. `for_others` is in a view that others read.
    pub(crate) fn ensure_function(
        &self,
        catalog: &str,
        name: &str,
        for_others: bool,
    ) -> Result<()> {
        self.ensure_catalog(catalog)?;
        let allows = |layer: Layer| {
            let rule = layer.first(&layer.rules.functions, |it| {
                matches(&it.catalog, catalog)
                    && matches(&it.schema, ROUTINES)
                    && matches(&it.function, name)
            });
            rule.is_some_and(|rule| executes(&rule.privileges, for_others))
        };
        ensure(self.layers(catalog).all(allows), || {
            format!("execute function {catalog}.{ROUTINES}.{name}")
        })
    }

    pub(super) fn ensure_procedure(&self, catalog: &str, schema: &str, name: &str) -> Result<()> {
        self.ensure_catalog(catalog)?;
        let allows = |layer: Layer| {
            let rule = layer.first(&layer.rules.procedures, |it| {
                matches(&it.catalog, catalog)
                    && matches(&it.schema, schema)
                    && matches(&it.procedure, name)
            });
            rule.is_some_and(|rule| executes(&rule.privileges, false))
        };
        ensure(self.layers(catalog).all(allows), || {
            format!("execute procedure {catalog}.{schema}.{name}")
        })
    }

    /// A variable, or `catalog.property`.
    pub fn ensure_property(&self, name: &str) -> Result<()> {
        if !self.are_limited() {
            return Ok(());
        }
        let name = app_variable(name).map_or_else(|| name.to_lowercase(), str::to_owned);
        let is_allowed = match name.rsplit_once('.') {
            Some((catalog, property)) => self.layers(catalog).all(|layer| {
                layer.reaches(catalog, CatalogAccess::ReadOnly)
                    && layer.sets(&layer.rules.catalog_session_properties, catalog, property)
            }),
            None if Variables::is_property(&name) => self
                .server()
                .is_none_or(|layer| layer.sets(&layer.rules.system_session_properties, "", &name)),
            None => true,
        };
        ensure(is_allowed, || format!("set session property {name}"))
    }

    /// `None` if there are no rules about queries.
    pub(super) fn query_rule(&self, owner: Option<&str>, wanted: QueryAccess) -> Option<bool> {
        let layer = self.server().filter(|it| it.rules.queries.is_some())?;
        let rule = layer.first(&layer.rules.queries, |rule| match owner {
            Some(owner) => matches(&rule.owner, owner),
            None => rule.owner.is_none(),
        });
        Some(rule.is_some_and(|rule| rule.allow.contains(&wanted)))
    }

    pub(super) fn may_impersonate(&self, new_user: &str) -> bool {
        self.server().is_some_and(|layer| {
            let mut rules = layer.rules.impersonation.iter().flatten();
            rules.find_map(|rule| rule.verdict(&layer.who.user, new_user)) == Some(true)
        })
    }

    pub(super) fn reads_system_information(&self) -> bool {
        self.server().is_none_or(|layer| {
            let rule = layer.first(&layer.rules.system_information, |_| true);
            layer.rules.is_only_read_only
                || rule.is_some_and(|rule| rule.allow.contains(&InformationAccess::Read))
        })
    }
}

/// Schemas whose tables list other objects, and show each user only those that they may see.
fn is_listing(catalog: &str, schema: &str) -> bool {
    schema == information_schema::NAME
        || (catalog == system::NAME && matches!(schema, "jdbc" | "metadata"))
}

fn executes(privileges: &[RoutinePrivilege], for_others: bool) -> bool {
    privileges.contains(&RoutinePrivilege::GrantExecute)
        || (!for_others && privileges.contains(&RoutinePrivilege::Execute))
}

impl<'a> Layer<'a> {
    fn own<R: ForPeople>(self, list: &'a Option<Vec<R>>) -> impl Iterator<Item = &'a R> {
        let rules = list.iter().flatten();
        rules.filter(move |rule| rule.is_for(&self.who.user, &self.who.groups))
    }

    fn first<R: ForPeople>(
        self,
        list: &'a Option<Vec<R>>,
        is_about: impl Fn(&R) -> bool,
    ) -> Option<&'a R> {
        self.own(list).find(|rule| is_about(rule))
    }

    fn reaches(self, catalog: &str, wanted: CatalogAccess) -> bool {
        match self.first(&self.rules.catalogs, |it| matches(&it.catalog, catalog)) {
            Some(rule) => rule.allow >= wanted,
            None if self.rules.is_broken || wanted == CatalogAccess::Owner => false,
            None => self.rules.catalogs.is_none() || catalog == system::NAME,
        }
    }

    fn owns(self, catalog: &str, schema: &str) -> bool {
        let rule = self.first(&self.rules.schemas, |it| {
            matches(&it.catalog, catalog) && matches(&it.schema, schema)
        });
        self.reaches(catalog, CatalogAccess::All)
            && rule.map_or(self.rules.schemas.is_none(), |rule| rule.owner)
    }

    fn rule(self, name: &TableName) -> Option<&'a TableRule> {
        self.first(&self.rules.tables, |rule| rule.is_about(name))
    }

    fn allows(
        self,
        name: &TableName,
        access: CatalogAccess,
        suffice: impl Fn(&[Privilege]) -> bool,
    ) -> bool {
        let is_open = self.rules.tables.is_none()
            || (access == CatalogAccess::ReadOnly && is_listing(&name.catalog, &name.schema));
        self.reaches(&name.catalog, access)
            && (is_open || self.rule(name).is_some_and(|it| suffice(&it.privileges)))
    }

    /// Whether any rule could give the user something in the catalog, or in one schema of it.
    fn sees(self, catalog: &str, schema: Option<&str>) -> bool {
        let rules = self.rules;
        let covers = |catalogs, schemas| {
            matches(catalogs, catalog) && schema.is_none_or(|schema| matches(schemas, schema))
        };
        let has_something = rules.tables.is_none()
            || (schema.is_none() && catalog == system::NAME)
            || (schema.is_none() && self.reaches(catalog, CatalogAccess::Owner))
            || self
                .own(&rules.schemas)
                .any(|it| it.owner && covers(&it.catalog, &it.schema))
            || self
                .own(&rules.tables)
                .any(|it| !it.privileges.is_empty() && covers(&it.catalog, &it.schema));
        has_something && self.reaches(catalog, CatalogAccess::ReadOnly)
    }

    fn sets(self, list: &'a Option<Vec<PropertyRule>>, catalog: &str, property: &str) -> bool {
        let rule = self.first(list, |it| {
            matches(&it.catalog, catalog) && matches(&it.property, property)
        });
        rule.map_or(list.is_none(), |rule| rule.allow)
    }
}

impl ImpersonationRule {
    fn verdict(&self, user: &str, new_user: &str) -> Option<bool> {
        let mut pattern = self.new_user.clone();
        if let Some(original) = &self.original_user {
            let captures = original.0.captures(user)?;
            for number in (0..captures.len()).rev() {
                let text = captures.get(number).map_or("", |it| it.as_str());
                // In a group, so that a `$` in it is not followed by a digit.
                let literal = format!("(?:{})", regex::escape(text).replace(r"\$", "[$]"));
                pattern = pattern.replace(&format!("${number}"), &literal);
            }
        }
        match whole_match(&pattern, false) {
            Ok(pattern) => pattern
                .is_match(new_user)
                .then_some(self.allow != Some(false)),
            Err(_) => Some(false),
        }
    }
}
