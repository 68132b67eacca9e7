//! Where a transform's value comes from. The usual sources are cut out of the message's text; for
//! any other, the message is made a tree for JMESPath.

use std::cell::OnceCell;
use std::fmt::Display;

use jmespath::ast::Ast;
use jmespath::{Context, Expression, Rcvar, Variable};
use sandbar_common::{Error, Result, error};
use sandbar_engine::ingest::{Member, read_members, unquoted};

use super::functions::{RUNTIME, compile, substr};
use crate::ingest::kafka::chunk::Message;

pub enum Source {
    /// As JSON.
    Topic(String),
    Partition,
    Offset,
    Timestamp,
    TimestampType,
    Path(Vec<String>),
    /// The expression is for a value that is no string, to give JMESPath's error.
    Substr {
        path: Vec<String>,
        skip: usize,
        take: usize,
        expression: Expression<'static>,
    },
    Expression(Expression<'static>),
}

/// One message, as sources see it.
pub struct Scope<'a> {
    message: &'a Message,
    json: &'a str,
    members: &'a [Member<'a>],
    tree: OnceCell<Result<Rcvar>>,
}

impl Source {
    pub fn parse(text: &str, topic: &str) -> Result<Self> {
        Ok(match text {
            "kafka.topic" => Self::Topic(serde_json::Value::from(topic).to_string()),
            "kafka.partition" => Self::Partition,
            "kafka.offset" => Self::Offset,
            "kafka.timestamp" => Self::Timestamp,
            "kafka.timestamp_type" => Self::TimestampType,
            _ => Self::of_expression(compile(text)?),
        })
    }

    fn of_expression(expression: Expression<'static>) -> Self {
        if let Some(path) = path_of(expression.as_ast()) {
            return Self::Path(path);
        }
        if let Ast::Function { name, args, .. } = expression.as_ast()
            && let ("substr", [text, skip, take]) = (name.as_str(), &args[..])
            && let (Some(path), Some(skip), Some(take)) = (path_of(text), count(skip), count(take))
        {
            return Self::Substr {
                path,
                skip,
                take,
                expression,
            };
        }
        Self::Expression(expression)
    }

    /// Appends the value as JSON, or nothing if it is null.
    pub fn write(&self, scope: &Scope, out: &mut String) -> Result<()> {
        let message = scope.message;
        let mut number = |number: i64| out.push_str(itoa::Buffer::new().format(number));
        match self {
            Self::Partition => number(message.partition.into()),
            Self::Offset => number(message.offset),
            Self::Timestamp => {
                if let Some(time) = message.time {
                    number(time.millis.saturating_mul(1000));
                }
            }
            Self::TimestampType => number(message.time.map_or(-1, |it| it.is_of_broker.into())),
            Self::Topic(json) => out.push_str(json),
            Self::Path(path) => out.extend(scope.find(path)?),
            Self::Substr {
                path,
                skip,
                take,
                expression,
            } => match scope.find(path)?.filter(|json| json.starts_with('"')) {
                Some(json) => {
                    let text = unquoted(json).map_err(bad_json)?;
                    push_string(substr(&text, *skip, *take), out);
                }
                None => scope.search(expression, out)?,
            },
            Self::Expression(expression) => scope.search(expression, out)?,
        }
        Ok(())
    }
}

impl<'a> Scope<'a> {
    pub fn new(message: &'a Message, json: &'a str, members: &'a [Member<'a>]) -> Self {
        Self {
            message,
            json,
            members,
            tree: OnceCell::new(),
        }
    }

    /// The value at the end of the keys, unless it is null.
    fn find(&self, path: &[String]) -> Result<Option<&'a str>> {
        let value_of = |members: &[Member<'a>], key: &str| {
            let found = members.iter().rfind(|(other, _)| other == key);
            found.map(|(_, json)| *json)
        };
        let (mut found, mut members) = (value_of(self.members, &path[0]), Vec::new());
        for key in &path[1..] {
            let Some(object) = found.filter(|json| json.starts_with('{')) else {
                return Ok(None);
            };
            read_members(object, &mut members).map_err(bad_json)?;
            found = value_of(&members, key);
        }
        Ok(found.filter(|json| *json != "null"))
    }

    fn search(&self, expression: &Expression, out: &mut String) -> Result<()> {
        let parse = || {
            Variable::from_json(self.json)
                .map(Rcvar::new)
                .map_err(bad_json)
        };
        let tree = self.tree.get_or_init(parse).clone()?;
        let mut context = Context::new(expression.as_str(), &RUNTIME);
        let value = jmespath::interpret(&tree, expression.as_ast(), &mut context);
        let value = value.map_err(|cause| error!(BadMessage, "{}", cause.reason))?;
        if !value.is_null() {
            out.push_str(&serde_json::to_string(&*value).map_err(bad_json)?);
        }
        Ok(())
    }
}

fn path_of(ast: &Ast) -> Option<Vec<String>> {
    match ast {
        Ast::Field { name, .. } => Some(vec![name.clone()]),
        Ast::Subexpr { lhs, rhs, .. } => Some([path_of(lhs)?, path_of(rhs)?].concat()),
        _ => None,
    }
}

fn count(ast: &Ast) -> Option<usize> {
    match ast {
        Ast::Literal { value, .. } => value.as_number().map(|number| number as usize),
        _ => None,
    }
}

/// Appends the text as JSON.
pub fn push_string(text: &str, out: &mut String) {
    match text
        .bytes()
        .any(|byte| matches!(byte, ..b' ' | b'"' | b'\\'))
    {
        true => out.push_str(&serde_json::Value::from(text).to_string()),
        false => out.extend(["\"", text, "\""]),
    }
}

pub fn bad_json(cause: impl Display) -> Error {
    error!(BadMessage, "Its JSON cannot be read: {cause}")
}
