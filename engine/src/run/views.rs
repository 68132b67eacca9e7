//! Puts the query of a view in the place of its name.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::catalog::TableProvider;
use datafusion::catalog::view::ViewTable;
use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use futures::FutureExt;
use futures::future::BoxFuture;
use sandbar_catalog::View;
use sandbar_common::{Error, ErrorCode, ErrorKind, Result, TableName, bail, error};
use sandbar_sql_ext::ddl::fit_to_view;
use sandbar_sql_ext::{Query, Session, Source, Statement, Zone, parse};

use super::Request;
use crate::access::{Origin, conceal};

const MAX_DEPTH: usize = 100;
/// Views that each use another twice grow exponentially. These bound a statement's views together,
/// and the plan of one.
const MAX_MENTIONS: usize = 10_000;
const MAX_PLAN_NODES: usize = 100_000;

/// Where a query stands: in a statement, which is the default, in a view, or in an access rule.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    /// The views around it, outermost first.
    views: Vec<TableName>,
    catalog: Option<String>,
    schema: Option<String>,
    /// That of the Spark view that it is in.
    zone: Option<Zone>,
    mentions: Arc<AtomicUsize>,
    /// Whose rights hold, if not those of the session's user.
    user: Option<String>,
    /// Whether that user's view is being read by another.
    is_lent: bool,
    /// The tables whose filters or masks are around it, each with the user whose rule that is.
    rules: Vec<(TableName, Option<String>)>,
}

impl Scope {
    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    pub fn is_lent(&self) -> bool {
        self.is_lent
    }

    /// For a filter or a mask of this table. Its subqueries run as `user`, if the rule names one.
    pub fn enter_rule(&self, table: &TableName, user: Option<&str>) -> Result<Self> {
        let rule = (table.clone(), self.user.clone());
        if self.rules.contains(&rule) {
            bail!(ViewIsRecursive, "It reads {table} under the same rule");
        }
        Ok(Self {
            catalog: Some(table.catalog.clone()),
            schema: Some(table.schema.clone()),
            user: user.map(str::to_owned).or_else(|| self.user.clone()),
            zone: None,
            is_lent: false,
            rules: [&self.rules[..], &[rule]].concat(),
            ..self.clone()
        })
    }

    /// In a view, a name is completed by the view, and never by the session.
    pub fn complete(&self, name: &TableReference) -> Result<TableReference> {
        if let Some(full) = crate::system::full_name(name) {
            return Ok(full);
        }
        let Some(catalog) = self.catalog(name)? else {
            return Ok(name.clone());
        };
        match name.schema().or(self.schema.as_deref()) {
            Some(schema) => Ok(TableReference::full(catalog, schema, name.table())),
            None => bail!(MissingSchemaName, "Schema must be specified for '{name}'"),
        }
    }

    /// `None` is the session's.
    pub fn catalog<'a>(&'a self, name: &'a TableReference) -> Result<Option<&'a str>> {
        match name.catalog().or(self.catalog.as_deref()) {
            None if !self.views.is_empty() => {
                bail!(MissingCatalogName, "Catalog must be specified for '{name}'")
            }
            catalog => Ok(catalog),
        }
    }

    fn count_mentions(&self, query: &Query) -> Result<()> {
        let mentions = query.relations().len();
        match self.mentions.fetch_add(mentions, Ordering::Relaxed) + mentions > MAX_MENTIONS {
            true => Err(too_large()),
            false => Ok(()),
        }
    }

    pub fn enter(&self, name: &TableName, view: &View) -> Result<Self> {
        let views = [&self.views[..], std::slice::from_ref(name)].concat();
        if self.views.contains(name) {
            let circle = Vec::from_iter(views.iter().map(TableName::to_string)).join(" -> ");
            bail!(ViewIsRecursive, "View is recursive: {circle}");
        }
        if views.len() > MAX_DEPTH {
            return Err(too_large());
        }
        Ok(Self {
            views,
            catalog: view.catalog.as_deref().map(str::to_lowercase),
            schema: view.schema.as_deref().map(str::to_lowercase),
            zone: (view.spark.as_ref()).and_then(|it| Zone::parse(it.time_zone.as_deref()?)),
            ..self.clone()
        })
    }
}

impl Request {
    /// A table whose scan DataFusion replaces by the view's plan, unless it hides something.
    pub(super) fn expand_view<'a>(
        &'a self,
        name: &'a TableName,
        view: &'a View,
        outer: &'a Scope,
    ) -> BoxFuture<'a, Result<Arc<dyn TableProvider>>> {
        let expand = async move {
            let mut scope = outer.enter(name, view)?;
            let reader = outer.user().unwrap_or(&self.session.user);
            let is_lender = |owner: &&String| {
                !view.run_as_invoker && *owner != reader && self.rights().guard_data()
            };
            let origin = match view.owner.as_ref().filter(is_lender) {
                Some(owner) => {
                    (scope.user, scope.is_lent) = (Some(owner.clone()), true);
                    Origin::LentView
                }
                None => Origin::Other,
            };
            let plan = self.plan_view(name, view, &scope).await;
            let plan = plan.map_err(|error| match origin {
                Origin::LentView => conceal(name, blame_view(name, error)),
                _ => blame_view(name, error),
            })?;
            let table = Arc::new(ViewTable::new(plan, None));
            self.protect(name, table, origin, outer).await
        };
        expand.boxed()
    }

    async fn plan_view(&self, name: &TableName, view: &View, scope: &Scope) -> Result<LogicalPlan> {
        let query = parse_query(&Self::runnable_sql(view)?)?;
        let plan = self.plan_in(&query, scope).await?;
        let found = query.column_names(plan.schema());
        let stored = view.columns.iter();
        let stored = Vec::from_iter(stored.map(|it| (&*it.name, &*it.type_name)));
        let fitted = fit_to_view(plan, &found, &stored, &self.context);
        fitted.map_err(|error| match error.code() {
            ErrorCode::ViewIsStale => error.context(format!(
                "View '{name}' is stale, and needs CREATE OR REPLACE VIEW"
            )),
            _ => error,
        })
    }

    /// The plan, before analysis, of the query of the innermost view in `scope`.
    pub(crate) async fn plan_in(&self, query: &Query, scope: &Scope) -> Result<LogicalPlan> {
        scope.count_mentions(query)?;
        let sources = self.sources_in(query, scope, None).await?;
        self.plan_over(query, &sources, scope)
    }

    /// The same for a query whose `FROM` clause begins with `first`, whatever that is called.
    pub(crate) async fn plan_around(
        &self,
        sql: &str,
        first: Source,
        scope: &Scope,
    ) -> Result<LogicalPlan> {
        let (query, mut first) = (parse_query(sql)?, Some(first));
        scope.count_mentions(&query)?;
        let mut sources = Vec::new();
        for (index, relation) in query.relations().iter().enumerate() {
            sources.push(
                match first.take_if(|_| query.first_relation() == Some(index)) {
                    Some(first) => first,
                    None => self.source(relation, &query, scope, None).await?,
                },
            );
        }
        self.plan_over(&query, &sources, scope)
    }

    fn plan_over(&self, query: &Query, sources: &[Source], scope: &Scope) -> Result<LogicalPlan> {
        let context = match scope.zone {
            Some(zone) => Arc::new(Session {
                zone,
                ..Session::clone(&self.context)
            }),
            None => Arc::clone(&self.context),
        };
        let plan = query.plan_exact(&self.pipeline.state, &context, sources, &[])?;
        let mut nodes = 0;
        plan.apply_with_subqueries(|_| {
            nodes += 1;
            match nodes > MAX_PLAN_NODES {
                true => Err(too_large().into()),
                false => Ok(TreeNodeRecursion::Continue),
            }
        })?;
        self.ensure_columns(&plan, sources)?;
        with_own_scans(plan, sources, scope)
    }
}

fn parse_query(sql: &str) -> Result<Arc<Query>> {
    match parse(sql)?.as_slice() {
        [one] if let Statement::Query(query) = &one.statement => Ok(Arc::clone(query)),
        _ => bail!(SyntaxError, "Its text is not one query"),
    }
}

/// DataFusion takes scans with equal names for equal, and a name in a view need not mean what it
/// means in the query around it, or to another user.
fn with_own_scans(plan: LogicalPlan, sources: &[Source], scope: &Scope) -> Result<LogicalPlan> {
    let view = scope.views.last().map(TableName::to_string);
    let place = (view, &scope.user, scope.rules.len());
    let renamed = plan.transform_up_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = &node
            && let Ok(table) = source_as_provider(&scan.source)
            && sources.iter().any(|it| Arc::ptr_eq(&it.table, &table))
        {
            let name = TableReference::bare(format!("{}#{place:?}", scan.table_name));
            let own = LogicalPlanBuilder::scan(name, Arc::clone(&scan.source), None)?;
            let own = own.alias(scan.table_name.clone())?.build()?;
            return Ok(Transformed::yes(own));
        }
        Ok(Transformed::no(node))
    });
    Ok(renamed?.data)
}

/// A fault in a view's query is not one in the statement that reads the view.
fn blame_view(name: &TableName, error: Error) -> Error {
    use ErrorCode::*;
    match error.code() {
        InvalidView | ViewIsStale | ViewIsRecursive | QueryTextTooLarge => error,
        PermissionDenied | InvalidRowFilter | InvalidColumnMask => error,
        code if code.kind() != ErrorKind::User => error,
        _ => error!(
            InvalidView,
            "Failed analyzing stored view '{name}': {}",
            error.message()
        ),
    }
}

fn too_large() -> Error {
    error!(
        QueryTextTooLarge,
        "The statement's views expand too far: the limits are {MAX_DEPTH} views inside one \
         another, {MAX_MENTIONS} mentions of tables in them, and {MAX_PLAN_NODES} steps in one"
    )
}
