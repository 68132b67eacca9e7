//! From a statement to the plan of the rows that it adds or changes.

use std::cell::RefCell;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Column, DFSchema};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{find_aggregate_exprs, find_window_exprs};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, SelectItem, SetExpr};
use sandbar_common::{Result, bail, error};

use super::changes::Branch;
use super::{Action, Item, RuleKind, Target, Write, assign, char_types, checks};
use crate::functions::Bound;
use crate::planner::{self, Planner};
use crate::semantics::{Builder, Recipe};
use crate::types::{Type, Typed, Zone};
use crate::{Session, Source, stored};

pub enum Planned {
    Ready(Box<WritePlan>),
    /// The table must first get these columns, or the fields of them that it lacks.
    NeedsColumns(Vec<Field>),
}

pub struct WritePlan {
    /// Before analysis, with placeholders for the parameters.
    pub rows: LogicalPlan,
    /// Takes the place of the first column, and fails on a row that breaks a rule. It is kept out
    /// of the plan, where the optimizer could move it to rows that are never written.
    pub check: Option<Expr>,
    pub method: Method,
}

/// What is done with the rows of a [`WritePlan`]. They have the table's columns, in order.
pub enum Method {
    Append,
    /// They replace the partitions that meet all of these conditions.
    Overwrite(Vec<Expr>),
    /// They replace the partitions that they fall into.
    OverwriteTouched,
    /// Each begins with the id of a row and the code of its change. Only if `is_by_partition`,
    /// they are the rows that pass a filter on partition columns, or all rows, to be deleted.
    ChangeRows {
        is_by_partition: bool,
    },
}

/// A value for each of the table's columns. `None` is a generated or identity column that is to be
/// computed.
pub(super) type Row = Vec<Option<Typed>>;

impl Write {
    /// `sources` has one entry for each relation of the query. The target's has the rows' ids.
    pub fn plan(
        &self,
        state: &SessionState,
        session: &Arc<Session>,
        sources: &[Source],
        parameter_types: &[Option<DataType>],
        target: &Target,
    ) -> Result<Planned> {
        let plan = |tree, planner: &Planner| {
            let writing = Writing::new(session, target);
            let statement = |tree| Statement::new(&writing, planner, tree);
            let planned = match &self.action {
                Action::Insert(insert) if insert.values.is_none() => {
                    writing.insert_query(insert, planner.query(tree)?, &self.query, state)
                }
                Action::Insert(insert) => statement(tree)?.insert_values(insert, state),
                Action::Update {
                    assignments,
                    condition,
                } => {
                    let statement = statement(tree)?;
                    let rows = statement.filtered(*condition)?;
                    let table = Arc::clone(rows.schema());
                    let row = statement.updated_row(assignments, &table, &table)?;
                    writing.change(rows, &table, &[Branch::Update(row)])
                }
                Action::Delete { condition } => statement(tree)?.delete(*condition),
                Action::Truncate => statement(tree)?.delete(None),
                Action::Merge(merge) => statement(tree)?.merge(merge),
            };
            let lacking = writing.lacking.take();
            if !lacking.is_empty() {
                return Ok(Planned::NeedsColumns(lacking));
            }
            let mut planned = planned?;
            planned.rows = planner::complete(planned.rows, session)?;
            Ok(Planned::Ready(Box::new(planned)))
        };
        self.query
            .with_planner(state, session, sources, parameter_types, plan)
    }
}

impl Target {
    /// The plan that adds `rows`, which have the table's columns in order.
    pub fn append(&self, session: &Arc<Session>, rows: LogicalPlan) -> Result<WritePlan> {
        let names = self.columns().iter().map(|field| field.name().clone());
        Writing::new(session, self).add_rows(rows, names.collect(), false, Vec::new())
    }

    /// The same for `rows` that have some of the table's columns, under their names.
    pub fn append_by_name(&self, session: &Arc<Session>, rows: LogicalPlan) -> Result<WritePlan> {
        let names = Vec::from_iter(rows.schema().fields().iter().map(|it| it.name().clone()));
        Writing::new(session, self).add_rows(rows, names, false, Vec::new())
    }
}

/// Makes rows that fit the target.
pub(super) struct Writing<'a> {
    pub session: &'a Arc<Session>,
    pub target: &'a Target,
    /// The columns that the table has to gain or widen. If there are any, the plan is of no use.
    lacking: RefCell<Vec<Field>>,
}

impl<'a> Writing<'a> {
    fn new(session: &'a Arc<Session>, target: &'a Target) -> Self {
        Self {
            session,
            target,
            lacking: RefCell::default(),
        }
    }

    pub fn builder<'s>(&'s self, schema: &'s DFSchema) -> Builder<'s> {
        Builder::new(self.session, schema)
    }

    pub fn column_type(&self, position: usize) -> Type {
        Type::of(&self.target.columns()[position])
    }

    /// The row of the named `values`, where `None` is `DEFAULT`. `rest` gives the other columns.
    /// The fields of rows are matched by position, unless `by_name`.
    pub fn row(
        &self,
        builder: &Builder,
        values: impl IntoIterator<Item = (String, Option<Typed>)>,
        by_name: bool,
        rest: impl Fn(usize) -> Result<Option<Typed>>,
    ) -> Result<Row> {
        let mut given: Vec<Option<Option<Typed>>> = vec![None; self.target.columns().len()];
        for (expected, (name, value)) in values.into_iter().enumerate() {
            let is_expected = |field: &Arc<Field>| *field.name() == name;
            let position = match self.target.columns().get(expected).is_some_and(is_expected) {
                true => Some(expected),
                false => self.target.position(&name),
            };
            let (position, value) = match (position, value) {
                (Some(position), Some(value)) => {
                    (position, self.fit(builder, position, value, by_name)?)
                }
                (Some(position), None) => (position, self.default(position)?),
                (None, Some(value)) if self.target.evolves => {
                    self.lack(&name, &value.ty)?;
                    continue;
                }
                (None, _) => return Err(self.target.column_not_found(&name)),
            };
            if given[position].replace(value).is_some() {
                bail!(
                    DuplicateColumnName,
                    "Column '{name}' is given more than once"
                );
            }
        }
        let given = given.into_iter().enumerate();
        given
            .map(|(position, value)| value.map_or_else(|| rest(position), Ok))
            .collect()
    }

    fn fit(
        &self,
        builder: &Builder,
        position: usize,
        mut value: Typed,
        by_name: bool,
    ) -> Result<Option<Typed>> {
        let (name, ty) = (
            self.target.columns()[position].name(),
            self.column_type(position),
        );
        if self
            .target
            .rule(RuleKind::NoExplicitValues, position)
            .is_some()
        {
            bail!(
                ConstraintViolation,
                "Column '{name}' is GENERATED ALWAYS AS IDENTITY, and takes no value but DEFAULT"
            );
        }
        if ty.is_nested() && (by_name || self.target.evolves) {
            let mut unmatched = assign::Unmatched::default();
            let arranged = assign::arranged(&value.ty, &ty, &mut unmatched);
            match unmatched.extra.first().or(unmatched.missing.first()) {
                Some(field) if !self.target.evolves => bail!(
                    TypeMismatch,
                    "Column '{name}' is of type {ty}, and its value of type {}. Only one of them \
                     has a field '{field}'",
                    value.ty
                ),
                _ if !unmatched.extra.is_empty() => self.lack(name, &value.ty)?,
                _ => {}
            }
            value = assign::arrange(builder, value, arranged);
        }
        let value = assign::convert(builder, value, name, &ty)?;
        self.within_length(builder, position, value).map(Some)
    }

    pub fn within_length(&self, builder: &Builder, position: usize, value: Typed) -> Result<Typed> {
        match self.target.rule(RuleKind::CharType, position) {
            Some(rule) => char_types::fit(builder, value, rule),
            None => Ok(value),
        }
    }

    fn lack(&self, name: &str, ty: &Type) -> Result<()> {
        let is_unfit = |ty: &Type| match ty {
            Type::Row(fields) => fields.iter().any(|field| field.name.is_none()),
            Type::Array(_) | Type::Map(..) | Type::Boolean | Type::Varbinary => false,
            Type::Date | Type::Timestamp(_) | Type::TimestampTz(..) => false,
            _ => !ty.is_numeric() && !ty.is_text(),
        };
        if ty.contains(&is_unfit) {
            bail!(
                NotSupported,
                "Cannot add column '{name}' of type {ty}. Cast its value"
            );
        }
        let field = Field::new(name, ty.in_zone(Zone::UTC).arrow(), true);
        self.lacking.borrow_mut().push(field);
        Ok(())
    }

    /// What a column gets when it is given no value.
    pub fn default(&self, position: usize) -> Result<Option<Typed>> {
        if self.is_generated(position) {
            return Ok(None);
        }
        let (ty, no_columns) = (self.column_type(position), DFSchema::empty());
        let Some(rule) = self.target.rule(RuleKind::Default, position) else {
            return Typed::null(ty).map(Some);
        };
        let builder = self.builder(&no_columns);
        let value = stored::value(&builder, &rule.text, &ty);
        let value = value.map_err(|error| rule.cannot_apply(error))?;
        self.within_length(&builder, position, value).map(Some)
    }

    pub fn is_generated(&self, position: usize) -> bool {
        self.target.rule(RuleKind::Generated, position).is_some() || self.is_identity(position)
    }

    pub fn is_identity(&self, position: usize) -> bool {
        self.target.rule(RuleKind::Identity, position).is_some()
    }

    /// As in Spark, a row keeps the identity that it was inserted with.
    pub fn ensure_updatable(&self, column: &str) -> Result<()> {
        if self
            .target
            .position(column)
            .is_some_and(|it| self.is_identity(it))
        {
            bail!(NotSupported, "Identity column '{column}' cannot be updated");
        }
        Ok(())
    }

    fn next_identity(&self, position: usize) -> Typed {
        let column = self.target.columns()[position].name().clone();
        let name = format!("identity[{column}]");
        let recipe = Recipe::NextIdentity(column, Arc::clone(&self.target.identity_values));
        Bound::new(name, Type::BigInt, self.session, recipe)
            .volatile(true)
            .call(Vec::new())
    }

    /// The value of a generated column, from the other new values.
    pub fn generated(&self, builder: &Builder, position: usize) -> Result<Typed> {
        if self.is_identity(position) {
            return Ok(self.next_identity(position));
        }
        let rule = self.target.rule(RuleKind::Generated, position);
        let rule = rule.ok_or_else(|| error!(Internal, "A column has no value"))?;
        let is_open = |name: &&String| {
            let used = self.target.position(name);
            used.is_some_and(|used| self.is_generated(used))
        };
        // Spark forbids it, and it would see the other before that is computed.
        if let Some(other) = stored::columns(&rule.text)?.iter().find(is_open) {
            let error = error!(NotSupported, "It uses generated column '{other}'");
            return Err(rule.cannot_apply(error));
        }
        let value = stored::value(builder, &rule.text, &self.column_type(position));
        let value = value.map_err(|error| rule.cannot_apply(error))?;
        self.within_length(builder, position, value)
    }

    /// Adds the table's checks. A generated column needs one only if `is_given`. Rows that are
    /// `exempt` pass.
    pub fn checked(
        &self,
        rows: LogicalPlan,
        method: Method,
        is_given: impl Fn(usize) -> bool,
        exempt: Option<Expr>,
    ) -> Result<WritePlan> {
        let rules = self.target.rules.iter().filter(|rule| match rule.kind {
            RuleKind::Constraint | RuleKind::Invariant => true,
            RuleKind::Generated => self.target.position(&rule.name).is_some_and(&is_given),
            _ => false,
        });
        let (builder, mut check) = (self.builder(rows.schema()), None);
        for rule in rules {
            let mut condition = checks::condition(&builder, rule, self.target)?;
            if let Some(exempt) = &exempt {
                let passes = Typed::literal(true.into(), Type::Boolean);
                let exempt = Typed::boolean(exempt.clone());
                condition = builder.case(None, vec![exempt], vec![passes], Some(condition))?;
            }
            let first = match check {
                Some(checked) => checked,
                None => builder.typed(Expr::Column(rows.schema().qualified_field(0).into()))?,
            };
            check = Some(checks::enforce(&builder, first, condition, rule)?);
        }
        Ok(WritePlan {
            check: check.map(|check: Typed| check.expr),
            rows,
            method,
        })
    }
}

/// The parts of `SELECT expressions FROM target, source`, each planned when it is asked for.
pub(super) struct Statement<'a> {
    pub writing: &'a Writing<'a>,
    planner: &'a Planner<'a>,
    items: Vec<SelectItem>,
    tables: Vec<ast::TableWithJoins>,
}

impl<'a> Statement<'a> {
    fn new(writing: &'a Writing, planner: &'a Planner, tree: Box<ast::Query>) -> Result<Self> {
        let SetExpr::Select(select) = *tree.body else {
            bail!(Internal, "A statement's expressions are not in a SELECT");
        };
        Ok(Self {
            writing,
            planner,
            items: select.projection,
            tables: select.from,
        })
    }

    /// The target is at 0, and the source at 1.
    pub fn table(&self, position: usize) -> Result<LogicalPlan> {
        let all = vec![SelectItem::Wildcard(Default::default())];
        let table = self.tables[position].relation.clone();
        self.planner.query(super::select(all, vec![table])?)
    }

    pub fn value(&self, item: Item, schema: &DFSchema) -> Result<Typed> {
        let (SelectItem::UnnamedExpr(tree) | SelectItem::ExprWithAlias { expr: tree, .. }) =
            &self.items[item]
        else {
            bail!(Internal, "A statement's expression is a wildcard");
        };
        let expr = self.planner.expression(tree.clone(), schema)?;
        if !find_aggregate_exprs([&expr]).is_empty() || !find_window_exprs([&expr]).is_empty() {
            bail!(
                ExpressionNotScalar,
                "A statement that changes rows can have aggregations and window functions only \
                 in a subquery"
            );
        }
        self.writing.builder(schema).typed(expr)
    }

    pub fn condition(&self, item: Item, schema: &DFSchema, what: &str) -> Result<Expr> {
        let value = self.value(item, schema)?;
        self.writing.builder(schema).condition(value, what)
    }

    /// The target's rows that meet the condition.
    pub fn filtered(&self, condition: Option<Item>) -> Result<LogicalPlan> {
        let rows = self.table(0)?;
        let Some(condition) = condition else {
            return Ok(rows);
        };
        let condition = self.condition(condition, rows.schema(), "WHERE clause")?;
        Ok(LogicalPlanBuilder::from(rows).filter(condition)?.build()?)
    }
}

/// The one column of `schema` that has this name.
pub(super) fn column(schema: &DFSchema, name: &str) -> Result<Expr> {
    let found = schema.qualified_field_with_unqualified_name(name)?;
    Ok(Expr::Column(Column::from(found)))
}
