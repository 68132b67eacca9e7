//! Picks the overload that a call means, and the types to which its arguments convert.

use std::collections::HashMap;

use itertools::Itertools;
use sandbar_common::{Result, bail, error};

use super::Function;
use super::definition::Overload;
use crate::types::pattern::{Family, Pattern, Size, UNBOUNDED};
use crate::types::{RowField, Type, Typed, Zone};

/// A lambda's result can widen its own parameters, as in `reduce`. It is retyped this many times.
const MAX_LAMBDA_ROUNDS: usize = 4;

/// Types the body of a lambda, given the types of its parameters.
pub type Body<'a> = Box<dyn Fn(&[Type]) -> Result<Typed> + 'a>;

pub enum Argument<'a> {
    Value(Typed),
    Lambda { arity: usize, body: Body<'a> },
}

pub struct Resolved<'a> {
    pub overload: &'a Overload,
    /// What each argument, or the result of each lambda, converts to.
    pub targets: Vec<Type>,
    /// For each lambda, its position, the types of its parameters and its body.
    pub lambdas: Vec<(usize, Vec<Type>, Typed)>,
    pub returns: Type,
}

impl Overload {
    pub fn parameter(&self, index: usize) -> &Pattern {
        let parameters = &self.signature.parameters;
        &parameters[index.min(parameters.len() - 1)]
    }
}

pub fn resolve<'a>(
    function: &'a Function,
    arguments: &[Argument],
    zone: Zone,
) -> Result<Resolved<'a>> {
    let mut candidates = Vec::new();
    for overload in &function.overloads {
        candidates.extend(fit(overload, arguments, zone)?);
    }
    let accepts = |wide: &Resolved, narrow: &Resolved| {
        narrow
            .targets
            .iter()
            .zip(&wide.targets)
            .all(|(narrow, wide)| narrow.coerces_to(wide))
    };
    let is_most_specific = |candidate: &Resolved| {
        !candidates
            .iter()
            .any(|other| accepts(candidate, other) && !accepts(other, candidate))
    };
    let Some(chosen) = candidates.iter().position(is_most_specific) else {
        return Err(mismatch(function, arguments));
    };
    Ok(candidates.swap_remove(chosen))
}

fn mismatch(function: &Function, arguments: &[Argument]) -> sandbar_common::Error {
    let mut types = arguments.iter().map(|argument| match argument {
        Argument::Value(value) => value.ty.to_string(),
        Argument::Lambda { .. } => "<function>".to_owned(),
    });
    let name = function.name.trim_start_matches('$');
    let parameters = |overload: &Overload| {
        format!(
            "{name}{}",
            overload.text.split(" ->").next().unwrap_or_default()
        )
    };
    let (types, expected) = (
        types.join(", "),
        function.overloads.iter().map(parameters).join(", "),
    );
    error!(
        FunctionNotFound,
        "Unexpected parameters ({types}) for function {name}. Expected: {expected}"
    )
}

fn fit<'a>(
    overload: &'a Overload,
    arguments: &[Argument],
    zone: Zone,
) -> Result<Option<Resolved<'a>>> {
    let signature = &overload.signature;
    let count = signature.parameters.len();
    if arguments.len() < count || (arguments.len() > count && !signature.is_variadic) {
        return Ok(None);
    }
    let mut bindings = Bindings {
        zone,
        variables: HashMap::new(),
        letters: HashMap::new(),
    };
    let mut types = vec![Type::Unknown; arguments.len()];
    let mut pending = Vec::new();
    for (index, argument) in arguments.iter().enumerate() {
        match (argument, overload.parameter(index)) {
            (Argument::Lambda { arity, body }, Pattern::Function(parts))
                if parts.len() == arity + 1 =>
            {
                pending.push((index, &parts[..*arity], &parts[*arity], body));
            }
            (Argument::Value(value), pattern) if bindings.bind(pattern, &value.ty).is_some() => {
                types[index] = value.ty.clone();
            }
            _ => return Ok(None),
        }
    }
    let mut lambdas: Vec<(usize, Vec<Type>, Typed)> = Vec::new();
    for _ in 0..MAX_LAMBDA_ROUNDS {
        let before = bindings.variables.clone();
        for (index, parameters, result, body) in &pending {
            let parameters: Vec<_> = parameters
                .iter()
                .map(|it| bindings.resolve(it))
                .try_collect()?;
            if lambdas
                .iter()
                .any(|(at, typed_with, _)| at == index && *typed_with == parameters)
            {
                continue;
            }
            let body = body(&parameters)?;
            if bindings.bind(result, &body.ty).is_none() {
                return Ok(None);
            }
            types[*index] = body.ty.clone();
            lambdas.retain(|(at, ..)| at != index);
            lambdas.push((*index, parameters, body));
        }
        if bindings.variables == before {
            let targets = types
                .iter()
                .enumerate()
                .map(|(i, ty)| bindings.target(overload.parameter(i), ty));
            let Some(targets) = targets.collect::<Option<Vec<_>>>() else {
                return Ok(None);
            };
            let returns = bindings.result(&signature.result, &targets)?;
            return Ok(Some(Resolved {
                overload,
                targets,
                lambdas,
                returns,
            }));
        }
    }
    bail!(
        TypeMismatch,
        "The result of a lambda is always wider than its parameter. Cast it to the parameter's type"
    )
}

struct Bindings<'a> {
    zone: Zone,
    /// A decimal is here too, under the letter of its precision.
    variables: HashMap<&'a str, Type>,
    letters: HashMap<&'a str, u32>,
}

impl<'a> Bindings<'a> {
    /// Learns from an argument of type `actual`, if it can fit `pattern`.
    fn bind(&mut self, pattern: &'a Pattern, actual: &Type) -> Option<()> {
        match pattern {
            Pattern::Any => Some(()),
            Pattern::Exact(ty) => actual.coerces_to(ty).then_some(()),
            Pattern::Variable(name) => self.widen(name, actual).map(drop),
            Pattern::Sized(family, sizes) => {
                let mut member = self.member(*family, sizes, actual)?;
                if let (Family::Decimal, Some(Size::Letter(name))) = (family, sizes.first()) {
                    member = self.widen(name, &member)?;
                }
                for (size, value) in sizes.iter().zip(sizes_of(&member)) {
                    if let Size::Letter(name) = size {
                        let known = self.letters.entry(name).or_default();
                        *known = value.max(*known);
                    }
                }
                Some(())
            }
            Pattern::Function(_) => None,
            _ => parts(pattern, actual)?
                .into_iter()
                .try_for_each(|(part, ty)| self.bind(part, ty)),
        }
    }

    fn widen(&mut self, name: &'a str, actual: &Type) -> Option<Type> {
        let known = self.variables.entry(name).or_insert(Type::Unknown);
        *known = known.common_in(actual, self.zone)?;
        Some(known.clone())
    }

    /// The narrowest of a family to which `actual` converts.
    fn member(&self, family: Family, sizes: &[Size], actual: &Type) -> Option<Type> {
        let narrowest = match family {
            Family::Decimal => Type::Decimal(
                actual.as_decimal().map_or(1, |it| it.0),
                actual.as_decimal().map_or(0, |it| it.1),
            ),
            _ => family.member(&[0]).ok()?,
        };
        let member = match sizes {
            [Size::Number(size)] => family.member(&[*size]).ok()?,
            _ => narrowest
                .common(actual)
                .filter(|it| is_same_family(it, &narrowest))?,
        };
        actual
            .coerces_to(&member)
            .then(|| member.with_zones_from(actual, self.zone))
    }

    fn target(&self, pattern: &Pattern, actual: &Type) -> Option<Type> {
        let inner = || -> Option<Vec<Type>> {
            parts(pattern, actual)?
                .into_iter()
                .map(|(part, ty)| self.target(part, ty))
                .collect()
        };
        Some(match pattern {
            Pattern::Any => actual.clone(),
            Pattern::Exact(ty) => ty.clone(),
            Pattern::Variable(name) => self.variables.get(name.as_str())?.clone(),
            Pattern::Sized(family, sizes) => match (family, sizes.first()) {
                (Family::Decimal, Some(Size::Letter(name))) => {
                    self.variables.get(name.as_str())?.clone()
                }
                _ => self.member(*family, sizes, actual)?,
            },
            Pattern::Function(parts) => self.target(parts.last()?, actual)?,
            Pattern::Array(_) => Type::array(inner()?.pop()?),
            Pattern::Map(..) => inner()?
                .into_iter()
                .collect_tuple()
                .map(|(key, value)| Type::map(key, value))?,
            Pattern::Row(_) => Type::Row(
                inner()?
                    .into_iter()
                    .map(|ty| RowField { name: None, ty })
                    .collect(),
            ),
        })
    }

    fn resolve(&self, pattern: &Pattern) -> Result<Type> {
        let variable = |name: &str| self.variables.get(name).cloned().unwrap_or(Type::Unknown);
        pattern.resolve(&variable, &|name| self.letters.get(name).copied())
    }

    /// A zoned timestamp is in the zone of the first zoned argument, or else the session's.
    fn result(&self, pattern: &Pattern, targets: &[Type]) -> Result<Type> {
        let result = self.resolve(pattern)?;
        let zoned = targets
            .iter()
            .find(|ty| matches!(ty, Type::TimestampTz(..)));
        Ok(match pattern {
            Pattern::Sized(Family::TimestampTz, _) => {
                result.with_zones_from(zoned.unwrap_or(&Type::Date), self.zone)
            }
            _ => result,
        })
    }
}

fn is_same_family(a: &Type, b: &Type) -> bool {
    std::mem::discriminant(a) == std::mem::discriminant(b)
}

fn sizes_of(ty: &Type) -> Vec<u32> {
    match *ty {
        Type::Decimal(precision, scale) => vec![precision.into(), scale.into()],
        Type::Varchar(length) => vec![length.unwrap_or(UNBOUNDED)],
        Type::Char(length) => vec![length],
        Type::Time(digits)
        | Type::TimeTz(digits)
        | Type::Timestamp(digits)
        | Type::TimestampTz(digits, _) => {
            vec![digits.into()]
        }
        _ => Vec::new(),
    }
}

/// The parts of a nested pattern, each with that part of `actual`.
fn parts<'a, 'b>(pattern: &'a Pattern, actual: &'b Type) -> Option<Vec<(&'a Pattern, &'b Type)>> {
    let patterns: Vec<&Pattern> = match (pattern, actual) {
        (Pattern::Array(element), Type::Array(_) | Type::Unknown) => vec![element],
        (Pattern::Map(key, value), Type::Map(..) | Type::Unknown) => vec![key, value],
        (Pattern::Row(fields), Type::Row(_) | Type::Unknown) => {
            fields.iter().map(|it| &it.1).collect()
        }
        _ => return None,
    };
    let types = if *actual == Type::Unknown {
        vec![actual; patterns.len()]
    } else {
        actual.children()
    };
    (types.len() == patterns.len()).then(|| patterns.into_iter().zip(types).collect())
}
