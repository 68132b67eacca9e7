//! A call while it is planned: what its implementation may see, and build.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, WindowFunction};
use datafusion::logical_expr::{
    AggregateUDF, Expr, SortExpr, WindowFrame, WindowFunctionDefinition, WindowUDF,
};
use sandbar_common::{Result, bail, error};

use super::Lambda;
use crate::functions::{Filtered, VaryingFrame};
use crate::semantics::Builder;
use crate::types::{Type, Typed};

/// What may follow the arguments of an aggregate or a window function.
#[derive(Default)]
pub struct Clauses {
    pub is_distinct: bool,
    pub filter: Option<Expr>,
    pub order_by: Vec<SortExpr>,
    pub null_treatment: Option<NullTreatment>,
    pub window: Option<Window>,
}

pub struct Window {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortExpr>,
    pub frame: WindowFrame,
    /// If there is one, `frame` is the whole partition.
    pub varying_frame: Option<VaryingFrame>,
}

pub struct Site<'a> {
    /// Converted to the types of the signature. A lambda is a NULL of its result's type.
    pub args: Vec<Typed>,
    pub returns: Type,
    pub builder: Builder<'a>,
    pub clauses: &'a Clauses,
    pub lambdas: Vec<(usize, Arc<Lambda>)>,
}

impl Site<'_> {
    pub fn exprs(&self) -> Vec<Expr> {
        self.args
            .iter()
            .map(|argument| argument.expr.clone())
            .collect()
    }

    pub fn constant(&self, index: usize) -> Option<&ScalarValue> {
        self.args.get(index)?.constant()
    }

    /// The argument, if it is constant text.
    pub fn text(&self, index: usize) -> Option<&str> {
        self.constant(index)?.try_as_str()?
    }

    pub fn lambda(&self, index: usize) -> Result<Arc<Lambda>> {
        match self.lambdas.iter().find(|(at, _)| *at == index) {
            Some((_, lambda)) if lambda.captures.is_empty() => Ok(Arc::clone(lambda)),
            _ => bail!(
                NotSupported,
                "The lambda of an aggregate can use only its own parameters"
            ),
        }
    }

    pub fn call(&self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        self.builder.call(name, arguments)
    }

    pub fn cast(&self, value: Typed, target: &Type) -> Result<Typed> {
        self.builder.cast(value, target)
    }

    pub fn is_ordered(&self) -> bool {
        !self.clauses.order_by.is_empty()
    }

    pub fn ignores_nulls(&self) -> bool {
        self.clauses.null_treatment == Some(NullTreatment::IgnoreNulls)
    }

    /// A call of `function` with this call's clauses.
    pub fn aggregate(
        &self,
        mut function: Arc<AggregateUDF>,
        mut arguments: Vec<Expr>,
    ) -> Result<Expr> {
        let Clauses {
            is_distinct,
            filter,
            order_by,
            window,
            ..
        } = self.clauses;
        if window.is_some() {
            if let Some(filter) = filter {
                function = Arc::new(Filtered::new(function).into());
                arguments.push(filter.clone());
            }
            return self.over(function.into(), arguments);
        }
        let filter = filter.clone().map(Box::new);
        let call = AggregateFunction::new_udf(
            function,
            arguments,
            *is_distinct,
            filter,
            order_by.clone(),
            None,
        );
        Ok(Expr::AggregateFunction(call))
    }

    /// A call of `function` over this call's window.
    pub fn window(&self, function: Arc<WindowUDF>, arguments: Vec<Expr>) -> Result<Expr> {
        self.over(function.into(), arguments)
    }

    fn over(&self, function: WindowFunctionDefinition, arguments: Vec<Expr>) -> Result<Expr> {
        let missing = || {
            error!(
                MissingOver,
                "Window function {} requires an OVER clause",
                function.name()
            )
        };
        let window = self.clauses.window.as_ref().ok_or_else(missing)?;
        let mut call = match &window.varying_frame {
            Some(frame) => frame.call(function, arguments, &window.order_by),
            None => WindowFunction::new(function, arguments),
        };
        call.params.partition_by = window.partition_by.clone();
        call.params.order_by = window.order_by.clone();
        call.params.window_frame = window.frame.clone();
        // It tells the names of two calls apart.
        call.params.null_treatment = self.clauses.null_treatment.filter(|_| self.ignores_nulls());
        Ok(call.into())
    }
}
