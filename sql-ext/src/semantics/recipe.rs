//! Which kernel a scalar call runs, as plain data. A call holds no closure, so it runs the same on a
//! worker as where it was planned.
//!
//! A function that SQL can name is [`Recipe::Defined`], and needs nothing here. The rest are the
//! kernels of operators and clauses, each of which is beside the code that plans it.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::logical_expr::Operator;
use sandbar_columnar::Operation;
use sandbar_common::{Result, bail};
use serde::{Deserialize, Serialize};

use super::compare::{Nan, with_nan};
use super::{
    arithmetic, bind, cast, choice, comparison, conditional, constructors, decimals, errors,
    subqueries,
};
use crate::functions::{Call, Implementation, find};
use crate::types::Zoned;
use crate::types::layout::conform;
use crate::{dml, like, planner, stored};

#[derive(Clone, Serialize, Deserialize)]
pub enum Recipe {
    /// The name of a function, and the position of one of its overloads.
    Defined(Cow<'static, str>, usize),
    /// The argument as it is.
    Same,
    Layout,
    Cast,

    Arithmetic(#[serde(with = "crate::wire::Arithmetic")] Operation),
    Negate,
    /// With how many digits the scale grows by.
    Saturate(u8),

    CompareNested(#[serde(with = "crate::wire::operator")] Operator),
    Key,
    Like(String),
    LikePattern,
    TimeInUtc,
    Unpad,
    WithNan(Nan),

    Choose,
    FirstNotNull,
    /// With the numbers of operands that are guarded, and that guard them.
    Guarded(
        #[serde(with = "crate::wire::operator")] Operator,
        (usize, usize),
    ),
    Let,
    Sealed,

    Array,
    Row,
    Field(usize),
    FieldOfEach(usize),
    Ordinality,

    FrameOffset,
    Identity,
    IsSingleRow,

    SparkDivide,
    SparkLower,
    SparkUpper,

    ByName,
    Enforce {
        rule: String,
        columns: Vec<String>,
    },
    Fit {
        column: String,
        declared: String,
    },
    /// It stays last, because a variant that is skipped would shift the numbers of those after it.
    #[serde(skip)]
    NextIdentity(String, dml::IdentityValues),
}

impl Recipe {
    pub fn run(&self, call: &Call) -> Result<ArrayRef> {
        match self {
            Self::Defined(name, position) => {
                let overload = find(name)?.overloads.get(*position);
                match overload.map(|overload| &overload.implementation) {
                    Some(Implementation::Scalar(kernel)) => kernel(call),
                    _ => bail!(Internal, "Overload {position} of {name} has no kernel"),
                }
            }
            Self::Same => call.array(0),
            Self::Layout => conform(call.values(0)?, &call.returns.arrow()),
            Self::Cast => cast::convert(call),

            Self::Arithmetic(operation) => arithmetic::compute(call, *operation),
            Self::Negate => arithmetic::negate(call),
            Self::Saturate(digits) => decimals::saturate(call, *digits),

            Self::CompareNested(operator) => comparison::compare_nested(call, *operator),
            Self::Key => comparison::key(call),
            Self::Like(pattern) => like::matches(call, pattern),
            Self::LikePattern => like::respell(call),
            Self::TimeInUtc => call.map(|time: Zoned| Ok(time.micros)),
            Self::Unpad => call.map(|text: &str| Ok(text.trim_end_matches(' '))),
            Self::WithNan(nan) => Ok(with_nan(call.values(0)?, *nan)),

            Self::Choose => choice::choose(call),
            Self::FirstNotNull => conditional::first_not_null(call),
            Self::Guarded(operator, counts) => errors::evaluate_guarded(call, *operator, *counts),
            Self::Let => call.lambda(1)?.apply(&[call.array(0)?], None),
            Self::Sealed => call.lambda(0)?.apply(&[], None),

            Self::Array => constructors::make_array(call),
            Self::Row => constructors::make_row(call),
            Self::Field(position) => constructors::read_field(call, *position),
            Self::FieldOfEach(position) => planner::field_of_each(call, *position),
            Self::Ordinality => planner::ordinality(call),

            Self::FrameOffset => bind::check_offsets(call),
            Self::Identity => subqueries::identity_bytes(call),
            Self::IsSingleRow => subqueries::is_single_row(call),

            Self::SparkDivide => stored::spark_divide(call),
            Self::SparkLower => call.map(|text: &str| Ok(text.to_lowercase())),
            Self::SparkUpper => call.map(|text: &str| Ok(text.to_uppercase())),

            Self::ByName => dml::by_name(&call.array(0)?, &call.returns.arrow()),
            Self::Enforce { rule, columns } => dml::check_rows(call, rule, columns),
            Self::Fit { column, declared } => dml::fit_texts(call, declared, column),
            Self::NextIdentity(column, values) => {
                Ok(Arc::new(Int64Array::from(values(column, call.rows)?)))
            }
        }
    }

    pub fn needs_coordinator(&self) -> bool {
        match self {
            Self::Defined(name, _) => find(name).is_ok_and(|function| function.reads_catalog),
            // One counter serves the whole statement.
            Self::NextIdentity(..) => true,
            _ => false,
        }
    }
}
