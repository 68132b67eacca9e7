//! The expressions that a table's log holds: constraints, generated columns and defaults.
//!
//! They are in Spark's SQL, for every writer to enforce. [`read`] binds that text with Spark's
//! meaning, and [`write`] spells a user's expression so that it keeps Trino's. Each refuses what it
//! does not know to be exact. What we store is enforced by reading it back.

mod padding;
mod parse;
mod patterns;
mod read;
mod view;
mod write;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use sandbar_common::{Error, Result, bail, error};

use crate::parser::Cursor;
use crate::semantics::Builder;
use crate::types::{Type, Typed};
use crate::{Session, planner, rewrite};
pub use parse::columns;
pub(crate) use parse::data_type;
pub(crate) use read::spark_divide;
pub use view::SparkView;
pub(crate) use view::define as define_view_functions;

/// An expression as a user wrote it, to be stored.
#[derive(Clone, Debug)]
pub struct Written(Box<ast::Expr>);

/// What an expression is stored as.
#[derive(Clone, Copy)]
pub enum Use<'a> {
    Check,
    Generated(&'a Field),
    Default(&'a Field),
}

impl Cursor<'_> {
    pub fn stored_expression(&mut self) -> Result<Written> {
        let mut expr = self.delegate(Parser::parse_expr)?;
        // In `DEFAULT 1 NOT NULL`, the parser takes the column's constraint for an operator.
        let is = |back: usize, keyword| {
            let token = self.parser.token_at(self.parser.index().wrapping_sub(back));
            matches!(&token.token, Token::Word(word) if word.keyword == keyword)
        };
        let ends_in_constraint = is(1, Keyword::NULL) && is(2, Keyword::NOT) && !is(3, Keyword::IS);
        expr = match expr {
            ast::Expr::IsNotNull(value) if ends_in_constraint => {
                (0..2).for_each(|_| self.parser.prev_token());
                *value
            }
            whole => whole,
        };
        rewrite::check(&expr)?;
        Ok(Written(Box::new(expr)))
    }
}

impl Written {
    /// Spark's SQL for this expression, in a table with the columns of `schema`.
    pub fn to_spark(
        &self,
        state: &SessionState,
        session: &Arc<Session>,
        schema: &Schema,
        usage: Use,
    ) -> Result<String> {
        let schema = match usage {
            Use::Default(_) => DFSchema::empty(),
            _ => DFSchema::try_from(schema.clone())?,
        };
        let builder = Builder::new(session, &schema);
        let type_of = |expr: &ast::Expr| Ok(planner::bind_alone(state, &builder, expr)?.ty);
        let speller = write::Speller {
            type_of: &type_of,
            may_use_session: !matches!(usage, Use::Generated(_)),
        };
        // First, as it names what is not allowed at all.
        let text = speller.spell(&self.0)?;
        let ty = type_of(&self.0)?;
        let (Use::Generated(column) | Use::Default(column)) = usage else {
            if !ty.coerces_to(&Type::Boolean) {
                bail!(
                    TypeMismatch,
                    "A CHECK constraint must evaluate to a boolean (actual: {ty})"
                );
            }
            return condition(&builder, &text, &HashMap::new()).map(|_| text);
        };
        let (name, wanted) = (column.name(), Type::of(column));
        if columns(&text)?.contains(name) && matches!(usage, Use::Generated(_)) {
            bail!(
                InvalidColumnReference,
                "Generated column '{name}' cannot refer to itself"
            );
        }
        let is_text_literal = ty.is_text() && matches!(*self.0, ast::Expr::Value(_));
        if !crate::dml::is_assignable(&ty, &wanted) && !is_text_literal {
            bail!(
                TypeMismatch,
                "Column '{name}' is of type {wanted}, and cannot take a value of type {ty}"
            );
        }
        // Spark wants a generated column's very type, and would round in its own way.
        let own = read::bind(&builder, &text)?.ty;
        let layout = |ty: &Type| ty.in_zone(session.zone).arrow();
        let is_plain_default = matches!(usage, Use::Default(_))
            && (own == Type::Unknown || (own.is_integer() && wanted.is_numeric()));
        let text = match is_plain_default || layout(&own) == layout(&wanted) {
            true => text,
            false => speller.spell_as(&self.0, &wanted)?,
        };
        let value = value(&builder, &text, &wanted)?;
        if matches!(usage, Use::Default(_)) {
            // A default that fails does so now, and not at every write.
            let one_row = RecordBatchOptions::new().with_row_count(Some(1));
            let one_row =
                RecordBatch::try_new_with_options(Arc::clone(schema.inner()), vec![], &one_row)?;
            let value = state.create_physical_expr(value.expr, &schema)?;
            value.evaluate(&one_row)?;
        }
        Ok(text)
    }
}

/// Trino's SQL for a stored expression, if [`Written::to_spark`] would turn that back into it.
pub fn to_trino(
    state: &SessionState,
    session: &Arc<Session>,
    schema: &Schema,
    spark: &str,
) -> Result<String> {
    let text = parse::requoted(spark)?;
    let written = crate::parser::parse_part(&text, |cursor| cursor.stored_expression())?;
    let schema = DFSchema::try_from(schema.clone())?;
    let builder = Builder::new(session, &schema);
    let type_of = |expr: &ast::Expr| Ok(planner::bind_alone(state, &builder, expr)?.ty);
    let speller = write::Speller {
        type_of: &type_of,
        may_use_session: true,
    };
    let meaning = |text: &str| -> Result<Expr> { Ok(read::bind(&builder, text)?.expr) };
    let again = speller.spell(&written.0).and_then(|text| meaning(&text));
    match again.ok() == Some(meaning(spark)?) {
        true => Ok(text),
        false => bail!(NotSupported, "Only Spark's SQL can spell {spark}"),
    }
}

/// A constraint or an invariant, on the builder's columns. Those of type `char` have `lengths`.
pub(crate) fn condition(
    builder: &Builder,
    spark: &str,
    lengths: &HashMap<&str, usize>,
) -> Result<Typed> {
    let mut tree = parse::expression(spark)?;
    if !lengths.is_empty() {
        padding::pad_comparisons(&mut tree, lengths);
    }
    let value = read::bind_tree(builder, &tree, &[])?;
    builder.condition(value, "It").map(Typed::boolean)
}

/// A generated value or a default, as a column of type `ty` holds it.
pub(crate) fn value(builder: &Builder, spark: &str, ty: &Type) -> Result<Typed> {
    let value = read::cast(builder, read::bind(builder, spark)?, ty)?;
    builder.cast(value, ty)
}

fn unreadable(what: impl std::fmt::Display) -> Error {
    error!(NotSupported, "{what} is not supported in Spark's SQL")
}

fn unspellable(what: impl std::fmt::Display) -> Error {
    error!(
        NotSupported,
        "{what} cannot be stored with a table: Spark's SQL, which other writers read, has no exact \
         equivalent that we know"
    )
}

/// The name and the arguments of a call that has no clauses.
fn plain_call(call: &ast::Function) -> Option<(String, Vec<&ast::Expr>)> {
    let [name] = &call.name.0[..] else {
        return None;
    };
    let arguments = match &call.args {
        ast::FunctionArguments::None => &[][..],
        ast::FunctionArguments::List(list)
            if list.duplicate_treatment.is_none() && list.clauses.is_empty() =>
        {
            &list.args
        }
        _ => return None,
    };
    let arguments = arguments.iter().map(|argument| match argument {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(argument)) => Some(argument),
        _ => None,
    });
    let is_plain = call.over.is_none() && call.filter.is_none() && call.within_group.is_empty();
    let name = name.as_ident().filter(|_| is_plain)?.value.to_lowercase();
    Some((name, arguments.collect::<Option<_>>()?))
}
