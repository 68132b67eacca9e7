//! JMESPath, with the functions that kafka-delta-ingest adds to it.

use std::sync::LazyLock;

use chrono::DateTime;
use jmespath::ast::Ast;
use jmespath::functions::{ArgumentType, CustomFunction, Signature};
use jmespath::{
    Context, ErrorReason, Expression, JmespathError, Rcvar, Runtime, RuntimeError, Variable,
};
use sandbar_common::{Result, bail, error};

/// The parser recurses at each level.
const MAX_EXPRESSION_BYTES: usize = 1000;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    use ArgumentType::{Number, String};
    let mut runtime = Runtime::new();
    runtime.register_builtin_functions();
    add(&mut runtime, "substr", vec![String, Number, Number], |it| {
        let (skip, take) = (it[1].as_number()? as usize, it[2].as_number()? as usize);
        let text = substr(it[0].as_string()?, skip, take);
        Some(Variable::String(text.to_owned()))
    });
    for (unit, micros) in [("seconds", 1_000_000), ("millis", 1000), ("micros", 1)] {
        let name = format!("epoch_{unit}_to_iso8601");
        add(&mut runtime, &name, vec![Number], move |it| {
            let time = DateTime::from_timestamp_micros(scaled(&it[0], micros)?)?;
            Some(Variable::String(format!("{time:?}")))
        });
    }
    add(&mut runtime, "epoch_millis_to_micro", vec![Number], |it| {
        Some(Variable::Number(scaled(&it[0], 1000)?.into()))
    });
    runtime
});

/// `body` gets arguments of the right types, and gives `None` for a number out of range.
fn add(
    runtime: &mut Runtime,
    name: &str,
    arguments: Vec<ArgumentType>,
    body: impl Fn(&[Rcvar]) -> Option<Variable> + Send + Sync + 'static,
) {
    let call = move |arguments: &[Rcvar], context: &mut Context<'_>| {
        body(arguments).map(Rcvar::new).ok_or_else(|| {
            let reason = RuntimeError::InvalidType {
                expected: "a number in range".to_owned(),
                actual: arguments[0].to_string(),
                position: 0,
            };
            JmespathError::from_ctx(context, ErrorReason::Runtime(reason))
        })
    };
    let function = CustomFunction::new(Signature::new(arguments, None), Box::new(call));
    runtime.register_function(name, Box::new(function));
}

/// A fraction is dropped first.
fn scaled(number: &Variable, factor: i64) -> Option<i64> {
    (number.as_number()? as i64).checked_mul(factor)
}

/// Counts characters.
pub fn substr(text: &str, skip: usize, take: usize) -> &str {
    let after = |text: &str, count| text.char_indices().nth(count).map_or(text.len(), |it| it.0);
    let rest = &text[after(text, skip)..];
    &rest[..after(rest, take)]
}

pub fn compile(text: &str) -> Result<Expression<'static>> {
    if text.len() > MAX_EXPRESSION_BYTES {
        bail!(
            InvalidArguments,
            "It is longer than {MAX_EXPRESSION_BYTES} bytes"
        );
    }
    let expression = LazyLock::force(&RUNTIME).compile(text).map_err(|cause| {
        let (reason, character) = (cause.reason, cause.offset + 1);
        error!(
            InvalidArguments,
            "{reason}, at character {character} of the source"
        )
    })?;
    check_calls(expression.as_ast())?;
    Ok(expression)
}

/// JMESPath would find a wrong call only in each message, and so make them all dead letters.
fn check_calls(ast: &Ast) -> Result<()> {
    match ast {
        Ast::Function { name, args, .. } => {
            let Some(function) = RUNTIME.get_function(name) else {
                bail!(FunctionNotFound, "There is no function '{name}'");
            };
            let nulls = Vec::from_iter(args.iter().map(|_| Rcvar::new(Variable::Null)));
            if let Err(cause) = function.evaluate(&nulls, &mut Context::new(name, &RUNTIME))
                && let ErrorReason::Runtime(
                    reason @ (RuntimeError::TooManyArguments { .. }
                    | RuntimeError::NotEnoughArguments { .. }),
                ) = cause.reason
            {
                bail!(InvalidArguments, "Function '{name}': {reason}");
            }
            args.iter().try_for_each(check_calls)
        }
        Ast::Comparison { lhs, rhs, .. }
        | Ast::Projection { lhs, rhs, .. }
        | Ast::And { lhs, rhs, .. }
        | Ast::Or { lhs, rhs, .. }
        | Ast::Subexpr { lhs, rhs, .. }
        | Ast::Condition {
            predicate: lhs,
            then: rhs,
            ..
        } => check_calls(lhs).and_then(|()| check_calls(rhs)),
        Ast::Flatten { node, .. }
        | Ast::Not { node, .. }
        | Ast::ObjectValues { node, .. }
        | Ast::Expref { ast: node, .. } => check_calls(node),
        Ast::MultiList { elements, .. } => elements.iter().try_for_each(check_calls),
        Ast::MultiHash { elements, .. } => {
            elements.iter().try_for_each(|it| check_calls(&it.value))
        }
        Ast::Identity { .. }
        | Ast::Field { .. }
        | Ast::Index { .. }
        | Ast::Literal { .. }
        | Ast::Slice { .. } => Ok(()),
    }
}
