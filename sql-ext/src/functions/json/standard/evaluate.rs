//! Evaluates a SQL/JSON path to a sequence of items. Lax mode unwraps arrays, wraps scalars and
//! overlooks what is missing, where strict mode fails.

use std::cell::Cell;
use std::cmp::Ordering;

use sandbar_common::{Error, ErrorCode, Result, bail, error};

use super::path::{Method, Node, Path, Predicate, Step};
use crate::functions::json::reader::Text;
use crate::functions::json::tree::{Json, Number};

type Items<'a> = Vec<Json<'a>>;

/// Steps such as `[0, 0]` multiply the items, so a short path could otherwise fill memory.
const MAX_ITEMS: usize = 5_000_000;

pub(super) fn evaluate<'a>(
    path: &'a Path,
    input: Json<'a>,
    parameters: &[Json<'a>],
) -> Result<Items<'a>> {
    let scope = Scope {
        is_lax: path.is_lax,
        input: &input,
        parameters,
        current: &input,
        last: 0,
        next_object_id: &Cell::new(0),
    };
    scope.items(&path.root)
}

#[derive(Clone, Copy)]
struct Scope<'s, 'a> {
    is_lax: bool,
    input: &'s Json<'a>,
    parameters: &'s [Json<'a>],
    /// The item that a filter is testing.
    current: &'s Json<'a>,
    /// The last index of the array that is being subscripted.
    last: i64,
    next_object_id: &'s Cell<i64>,
}

fn type_name(item: &Json) -> &'static str {
    match item {
        Json::Null => "null",
        Json::Boolean(_) => "boolean",
        Json::Number(_) | Json::Opaque(_) => "number",
        Json::String(_) => "string",
        Json::Array(_) => "array",
        Json::Object(_) => "object",
    }
}

fn mismatch(expected: &str, found: &Json) -> Error {
    error!(
        PathEvaluation,
        "A JSON path expected {expected}, and found {}",
        type_name(found)
    )
}

fn single_number(items: &[Json]) -> Result<Number> {
    match items {
        [Json::Number(number)] => Ok(*number),
        [other] => Err(mismatch("a number", other)),
        _ => Err(error!(
            PathEvaluation,
            "A JSON path expected one number, and found {} items",
            items.len()
        )),
    }
}

fn check_count(items: &Items) -> Result<()> {
    if items.len() > MAX_ITEMS {
        bail!(NotSupported, "A JSON path may find up to {MAX_ITEMS} items");
    }
    Ok(())
}

fn integer<'a>(value: i64) -> Json<'a> {
    Json::Number(Number::narrowest(value))
}

fn descendants<'a>(item: &Json<'a>, wanted: &str, out: &mut Items<'a>) {
    match item {
        Json::Object(members) => {
            let found = members.iter().find(|(key, _)| key.decoded() == wanted);
            out.extend(found.map(|(_, value)| value.clone()));
            members
                .iter()
                .for_each(|(_, value)| descendants(value, wanted, out));
        }
        Json::Array(elements) => elements.iter().for_each(|it| descendants(it, wanted, out)),
        _ => {}
    }
}

impl<'a> Scope<'_, 'a> {
    fn items(self, node: &'a Node) -> Result<Items<'a>> {
        Ok(vec![match node {
            Node::Input => self.input.clone(),
            Node::Current => self.current.clone(),
            Node::Last => integer(self.last),
            Node::Parameter(index) => self.parameters[*index].clone(),
            Node::Null => Json::Null,
            Node::Boolean(value) => Json::Boolean(*value),
            Node::Number(number) => Json::Number(*number),
            Node::String(string) => Json::String(Text::plain(string)),
            Node::Arithmetic(left, operator, right) => {
                let operand = |node| single_number(&self.operands(node)?);
                Json::Number(operand(left)?.calculate(*operator, operand(right)?)?)
            }
            Node::Steps(start, steps) => {
                return steps.iter().try_fold(self.items(start)?, |items, step| {
                    let items = match step {
                        Step::Descendant(_) | Step::Elements(_) | Step::Size | Step::Type => items,
                        _ => self.unwrapped(items)?,
                    };
                    let mut out = Vec::new();
                    items
                        .iter()
                        .try_for_each(|item| self.step(step, item, &mut out))?;
                    Ok(out)
                });
            }
        }])
    }

    fn operands(self, node: &'a Node) -> Result<Items<'a>> {
        self.unwrapped(self.items(node)?)
    }

    fn unwrapped(self, items: Items<'a>) -> Result<Items<'a>> {
        let mut unwrapped = Vec::with_capacity(items.len());
        for item in items {
            match item {
                Json::Array(elements) if self.is_lax => unwrapped.extend_from_slice(&elements),
                other => unwrapped.push(other),
            }
            check_count(&unwrapped)?;
        }
        Ok(unwrapped)
    }

    fn unless_lax(self, error: impl FnOnce() -> Error) -> Result<()> {
        if self.is_lax { Ok(()) } else { Err(error()) }
    }

    fn step(self, step: &'a Step, item: &Json<'a>, out: &mut Items<'a>) -> Result<()> {
        match (step, item) {
            (Step::Member(None), Json::Object(members)) => {
                out.extend(members.iter().map(|(_, value)| value.clone()));
            }
            (Step::Member(Some(wanted)), Json::Object(members)) => {
                match members.iter().find(|(key, _)| key.decoded() == *wanted) {
                    Some((_, value)) => out.push(value.clone()),
                    None => self.unless_lax(|| {
                        error!(PathEvaluation, "A JSON object has no member '{wanted}'")
                    })?,
                }
            }
            (Step::Member(_), _) => self.unless_lax(|| mismatch("an object", item))?,
            (Step::Descendant(wanted), _) => descendants(item, wanted, out),
            (Step::Elements(subscripts), Json::Array(elements)) => {
                self.elements(subscripts, elements, out)?
            }
            (Step::Elements(subscripts), _) => {
                self.unless_lax(|| mismatch("an array", item))?;
                self.elements(subscripts, std::slice::from_ref(item), out)?;
            }
            (Step::Filter(predicate), current) => {
                if (Scope { current, ..self }).test(predicate)? == Some(true) {
                    out.push(item.clone());
                }
            }
            (Step::Numeric(method), Json::Number(number)) => {
                out.push(Json::Number(number.apply(*method)?))
            }
            (Step::Numeric(Method::Double), Json::String(text)) => {
                let number = text
                    .decoded()
                    .trim()
                    .parse()
                    .map_err(|_| mismatch("a number", item))?;
                out.push(Json::Number(Number::Double(number)));
            }
            (Step::Numeric(_), _) => return Err(mismatch("a number", item)),
            (Step::KeyValue, Json::Object(members)) => {
                let id = self.next_object_id.replace(self.next_object_id.get() + 1);
                out.extend(members.iter().map(|(key, value)| {
                    let parts = [
                        ("name", Json::String(*key)),
                        ("value", value.clone()),
                        ("id", integer(id)),
                    ];
                    Json::Object(parts.map(|(name, part)| (Text::plain(name), part)).into())
                }));
            }
            (Step::KeyValue, _) => return Err(mismatch("an object", item)),
            (Step::Size, Json::Array(elements)) => out.push(integer(elements.len() as i64)),
            (Step::Size, _) => {
                self.unless_lax(|| mismatch("an array", item))?;
                out.push(integer(1));
            }
            (Step::Type, _) => out.push(Json::String(Text::plain(type_name(item)))),
        }
        check_count(out)
    }

    fn elements(
        self,
        subscripts: &'a [(Node, Option<Node>)],
        elements: &[Json<'a>],
        out: &mut Items<'a>,
    ) -> Result<()> {
        if subscripts.is_empty() {
            out.extend_from_slice(elements);
        }
        let last = elements.len() as i64 - 1;
        let index = |node| -> Result<i64> {
            let items = Scope { last, ..self }.items(node)?;
            Ok(single_number(&items)?.to_double().round() as i64)
        };
        for (from, to) in subscripts {
            let from = index(from)?;
            let to = to.as_ref().map_or(Ok(from), index)?;
            if from < 0 || from > to || to > last {
                self.unless_lax(|| {
                    error!(
                        PathEvaluation,
                        "A JSON array has no elements {from} to {to}"
                    )
                })?;
            }
            out.extend((from.max(0)..=to.min(last)).map(|at| elements[at as usize].clone()));
            check_count(out)?;
        }
        Ok(())
    }

    /// `None` is unknown, which is what an error in the data gives.
    fn test(self, predicate: &'a Predicate) -> Result<Option<bool>> {
        match self.try_test(predicate) {
            Err(error) if error.code() == ErrorCode::PathEvaluation => Ok(None),
            other => other,
        }
    }

    fn try_test(self, predicate: &'a Predicate) -> Result<Option<bool>> {
        let connect = |left, right, decisive: bool| -> Result<Option<bool>> {
            let (left, right) = (self.test(left)?, self.test(right)?);
            let is_decided = left == Some(decisive) || right == Some(decisive);
            Ok(if is_decided {
                Some(decisive)
            } else {
                left.and(right)
            })
        };
        Ok(match predicate {
            Predicate::And(left, right) => connect(left, right, false)?,
            Predicate::Or(left, right) => connect(left, right, true)?,
            Predicate::Not(inner) => self.test(inner)?.map(|it| !it),
            Predicate::IsUnknown(inner) => Some(self.test(inner)?.is_none()),
            Predicate::Exists(path) => Some(!self.items(path)?.is_empty()),
            Predicate::StartsWith(whole, prefix) => {
                let [Json::String(prefix)] = self.items(prefix)?[..] else {
                    return Ok(None);
                };
                self.any(self.operands(whole)?.iter().map(|item| match item {
                    Json::String(text) => Some(text.decoded().starts_with(&*prefix.decoded())),
                    _ => None,
                }))
            }
            Predicate::Compare(left, orderings, right) => {
                let (left, right) = (self.operands(left)?, self.operands(right)?);
                let pairs = || {
                    left.iter()
                        .flat_map(|left| right.iter().map(move |right| (left, right)))
                };
                let is_container = |it: &Json| matches!(it, Json::Array(_) | Json::Object(_));
                let is_null = |it: &Json| matches!(it, Json::Null);
                let is_hopeless = |a, b| is_container(a) && !is_null(b);
                if pairs().any(|(a, b)| is_hopeless(a, b) || is_hopeless(b, a)) {
                    return Ok(None);
                }
                self.any(pairs().map(|(left, right)| compare(left, orderings, right)))
            }
        })
    }

    /// Lax mode stops at the first true, so a later unknown does not count.
    fn any(self, verdicts: impl Iterator<Item = Option<bool>>) -> Option<bool> {
        let mut found = false;
        for verdict in verdicts {
            found |= verdict?;
            if found && self.is_lax {
                break;
            }
        }
        Some(found)
    }
}

/// JSON's null equals itself, differs from all else, and has no order.
fn compare(left: &Json, orderings: &[Ordering], right: &Json) -> Option<bool> {
    let ordering = match (left, right) {
        (Json::Null, Json::Null) => return Some(orderings == [Ordering::Equal]),
        (Json::Null, _) | (_, Json::Null) => {
            return Some(orderings == [Ordering::Less, Ordering::Greater]);
        }
        (Json::Boolean(left), Json::Boolean(right)) => left.cmp(right),
        (Json::Number(left), Json::Number(right)) => left.compare(*right)?,
        (Json::String(left), Json::String(right)) => left.decoded().cmp(&right.decoded()),
        _ => return None,
    };
    Some(orderings.contains(&ordering))
}
