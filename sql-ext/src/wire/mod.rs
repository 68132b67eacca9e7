//! The functions of a physical plan, as bytes from which a worker of the same build has them again.
//!
//! Each of ours is plain data, with its session and its lambdas, and is sent as it is. One of
//! DataFusion's is sent by name. Anything else is refused, as is a call that needs the coordinator.

mod lambda;
mod parts;
#[cfg(test)]
mod tests;

use std::sync::{Arc, LazyLock};

use datafusion::common::{
    DataFusionError, Result, internal_datafusion_err, not_impl_datafusion_err,
};
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::functions::{self, Bound, Filtered, Framed, Positional};
pub(crate) use parts::{
    Arithmetic, Definition, Order, Units, aggregate, compiled, field, operator,
};

#[derive(Serialize, Deserialize)]
enum Scalar {
    Stock(String),
    Ours(Box<Bound>),
}

#[derive(Serialize, Deserialize)]
enum Aggregate {
    Stock(String),
    Ours(functions::Aggregate),
    Filtered(Filtered),
}

#[derive(Serialize, Deserialize)]
enum Window {
    Stock(String),
    Positional(Positional),
    Framed(Framed),
}

pub fn encode_scalar(function: &ScalarUDF) -> Result<Vec<u8>> {
    let form = match function.inner().downcast_ref::<Bound>() {
        Some(bound) if bound.needs_coordinator() => return Err(refusal(function.name())),
        Some(bound) => Scalar::Ours(Box::new(bound.clone())),
        None => Scalar::Stock(SCALARS.name_of(function)?),
    };
    to_bytes(function.name(), &form)
}

pub fn decode_scalar(bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
    match from_bytes(bytes)? {
        Scalar::Stock(name) => SCALARS.named(&name),
        Scalar::Ours(bound) => Ok(Arc::new((*bound).into())),
    }
}

pub fn encode_aggregate(function: &AggregateUDF) -> Result<Vec<u8>> {
    let inner = function.inner();
    let form = if let Some(ours) = inner.downcast_ref::<functions::Aggregate>() {
        Aggregate::Ours(ours.clone())
    } else if let Some(filtered) = inner.downcast_ref::<Filtered>() {
        Aggregate::Filtered(filtered.clone())
    } else {
        Aggregate::Stock(AGGREGATES.name_of(function)?)
    };
    to_bytes(function.name(), &form)
}

pub fn decode_aggregate(bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
    match from_bytes(bytes)? {
        Aggregate::Stock(name) => AGGREGATES.named(&name),
        Aggregate::Ours(ours) => Ok(Arc::new(ours.into())),
        Aggregate::Filtered(filtered) => Ok(Arc::new(filtered.into())),
    }
}

pub fn encode_window(function: &WindowUDF) -> Result<Vec<u8>> {
    let inner = function.inner();
    let form = if let Some(positional) = inner.downcast_ref::<Positional>() {
        Window::Positional(positional.clone())
    } else if let Some(framed) = inner.downcast_ref::<Framed>() {
        Window::Framed(framed.clone())
    } else {
        Window::Stock(WINDOWS.name_of(function)?)
    };
    to_bytes(function.name(), &form)
}

pub fn decode_window(bytes: &[u8]) -> Result<Arc<WindowUDF>> {
    match from_bytes(bytes)? {
        Window::Stock(name) => WINDOWS.named(&name),
        Window::Positional(positional) => Ok(Arc::new(positional.into())),
        Window::Framed(framed) => Ok(Arc::new(framed.into())),
    }
}

fn to_bytes(name: &str, form: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_extend(form, Vec::new()).map_err(|_| refusal(name))
}

fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(unreadable)
}

fn unreadable(cause: impl std::fmt::Display) -> DataFusionError {
    internal_datafusion_err!("A function of the plan cannot be read: {cause}")
}

fn refusal(name: &str) -> DataFusionError {
    not_impl_datafusion_err!("{name} cannot run on a worker")
}

/// DataFusion's own functions of one kind, and how to ask one for its name.
struct Stock<F>(LazyLock<Vec<Arc<F>>>, fn(&F) -> &str);

static SCALARS: Stock<ScalarUDF> = Stock(
    LazyLock::new(SessionStateDefaults::default_scalar_functions),
    ScalarUDF::name,
);
static AGGREGATES: Stock<AggregateUDF> = Stock(
    LazyLock::new(SessionStateDefaults::default_aggregate_functions),
    AggregateUDF::name,
);
static WINDOWS: Stock<WindowUDF> = Stock(
    LazyLock::new(SessionStateDefaults::default_window_functions),
    WindowUDF::name,
);

impl<F: PartialEq> Stock<F> {
    fn named(&self, name: &str) -> Result<Arc<F>> {
        let found = self.0.iter().find(|function| self.1(function) == name);
        found.cloned().ok_or_else(|| refusal(name))
    }

    /// Refuses a function that only shares its name with one of these.
    fn name_of(&self, function: &F) -> Result<String> {
        let name = self.1(function);
        match *self.named(name)? == *function {
            true => Ok(name.to_owned()),
            false => Err(refusal(name)),
        }
    }
}
