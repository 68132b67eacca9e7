//! A kernel bound to the types of one call, as DataFusion runs it.

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array, new_empty_array, new_null_array};
use datafusion::arrow::compute::{concat, interleave, take};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{self, ScalarValue};
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, cast,
};
use sandbar_common::Result;
use serde::{Deserialize, Serialize};

use super::call::Prepared;
use super::{ANY_ARGUMENTS, Call, Lambda};
use crate::Session;
use crate::semantics::{Recipe, is_caught_by_try};
use crate::types::layout::conform;
use crate::types::{Type, Typed, Zone, zoned};

/// The half-open range of a function's last argument in which it gives some value.
pub type Preimage = Arc<dyn Fn(&ScalarValue) -> Option<(ScalarValue, ScalarValue)> + Send + Sync>;

/// What a call becomes once the plan's names are settled. DataFusion names `CAST(x)` as it names
/// `x`, so until then two different aggregates could get one name.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Lowering {
    None,
    /// The call only carries a type.
    Argument,
    /// DataFusion's own cast, which the optimizer and the scan see through.
    Cast,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Bound {
    /// DataFusion takes calls with the same name and arguments for one, so the name must include
    /// whatever else decides the result.
    name: String,
    types: Vec<Type>,
    returns: Type,
    recipe: Recipe,
    session: Arc<Session>,
    lambdas: Vec<(usize, Arc<Lambda>)>,
    is_volatile: bool,
    #[serde(skip)]
    prepared: Arc<Prepared>,
    #[serde(with = "crate::wire::field")]
    pub field: FieldRef,
    /// The length of the longest chain of such calls that ends in this one.
    pub height: usize,
    pub can_fail: bool,
    /// Whether a row is NULL in place of an error that `TRY` catches.
    is_lenient: bool,
    /// Whether the result is known to be NULL if any argument is.
    pub is_strict: bool,
    /// The arguments that hold a zone for each value, of which the kernel takes one at a time.
    pub split_by_zone: Vec<usize>,
    /// Whether the argument is a key of `GROUP BY`, which a lambda must not compute itself.
    pub is_group_key: bool,
    pub lowering: Lowering,
    /// Only planning asks for it.
    #[serde(skip)]
    pub preimage: Option<Preimage>,
}

impl Bound {
    pub fn new(
        name: impl Into<String>,
        returns: Type,
        session: &Arc<Session>,
        recipe: Recipe,
    ) -> Self {
        Self {
            name: name.into(),
            types: Vec::new(),
            field: Arc::new(Field::new("", returns.arrow(), true)),
            returns,
            recipe,
            session: Arc::clone(session),
            lambdas: Vec::new(),
            is_volatile: false,
            prepared: Arc::default(),
            height: 1,
            can_fail: true,
            is_lenient: false,
            is_strict: false,
            split_by_zone: Vec::new(),
            is_group_key: false,
            lowering: Lowering::None,
            preimage: None,
        }
    }

    pub fn of(expr: &Expr) -> Option<&Self> {
        match expr {
            Expr::ScalarFunction(call) => call.func.inner().downcast_ref(),
            _ => None,
        }
    }

    /// Whether the call reads or changes something that no worker has. An OID is read and shown by
    /// a name from the catalog.
    pub fn needs_coordinator(&self) -> bool {
        let mut types = self.types.iter().chain([&self.returns]);
        self.recipe.needs_coordinator()
            || types.any(|ty| ty.contains(&|part| matches!(part, Type::Reg(_))))
    }

    pub fn infallible(mut self) -> Self {
        self.can_fail = false;
        self
    }

    pub fn strict(mut self) -> Self {
        self.is_strict = true;
        self
    }

    pub fn lenient(mut self) -> Self {
        if self.can_fail && !self.is_lenient {
            (self.name, self.is_lenient) = (format!("try_{}", self.name), true);
            // A preimage would hold for rows that are now NULL.
            self.preimage = None;
        }
        self
    }

    pub fn volatile(mut self, is_volatile: bool) -> Self {
        self.is_volatile |= is_volatile;
        self
    }

    /// Adds the lambda that is argument `index`.
    pub fn with_lambda(mut self, index: usize, lambda: Arc<Lambda>) -> Self {
        self.name = format!("{}[{lambda}]", self.name);
        self.can_fail = true;
        let is_volatile = lambda.is_volatile();
        self.lambdas.push((index, lambda));
        self.volatile(is_volatile)
    }

    /// The call, or its value if the arguments are constant. A constant that fails is left to fail
    /// when it runs, because a condition may yet guard it.
    pub fn call(mut self, arguments: Vec<Typed>) -> Typed {
        let mut exprs: Vec<Expr>;
        (exprs, self.types) = arguments.into_iter().map(|it| (it.expr, it.ty)).unzip();
        exprs.extend(
            self.lambdas
                .iter()
                .flat_map(|(_, lambda)| lambda.captures.clone()),
        );
        let below = exprs.iter().filter_map(Self::of).map(|bound| bound.height);
        self.height = 1 + below.max().unwrap_or(0);
        let returns = self.returns.clone();
        match self.fold(&exprs) {
            Some(value) => Typed::literal(value, returns),
            None => Typed::new(ScalarUDF::from(self).call(exprs), returns),
        }
    }

    fn fold(&self, exprs: &[Expr]) -> Option<ScalarValue> {
        if self.is_volatile || self.lowering == Lowering::Argument {
            return None;
        }
        let constants = exprs
            .iter()
            .map(|expr| expr.as_literal().cloned().map(ColumnarValue::Scalar));
        let result = self.run(&constants.collect::<Option<Vec<_>>>()?, 1).ok()?;
        ScalarValue::try_from_array(&result, 0).ok()
    }

    fn run(&self, values: &[ColumnarValue], rows: usize) -> Result<ArrayRef> {
        let result = match self.split_by_zone.is_empty() {
            true => self.run_kernel(values, &self.types, rows),
            false => self.run_by_zone(values, rows),
        };
        match result {
            Err(error) if self.is_lenient && is_caught_by_try(&error) => self.bisect(values, rows),
            result => result,
        }
    }

    /// Finds the rows that fail, for a kernel that gives up on the whole batch.
    fn bisect(&self, values: &[ColumnarValue], rows: usize) -> Result<ArrayRef> {
        if rows == 1 {
            return Ok(new_null_array(self.field.data_type(), 1));
        }
        let part = |range: Range<u32>| {
            self.run(
                &pick(values, &range.clone().collect::<Vec<_>>().into())?,
                range.len(),
            )
        };
        let (middle, end) = (rows as u32 / 2, rows as u32);
        Ok(concat(&[&part(0..middle)?, &part(middle..end)?])?)
    }

    fn run_kernel(
        &self,
        values: &[ColumnarValue],
        types: &[Type],
        rows: usize,
    ) -> Result<ArrayRef> {
        let (args, captures) = values.split_at(types.len());
        let call = Call {
            rows,
            args,
            types,
            returns: &self.returns,
            session: &self.session,
            is_lenient: self.is_lenient,
            captures,
            lambdas: &self.lambdas,
            prepared: &self.prepared,
            held: args.iter().map(|_| Default::default()).collect(),
        };
        conform(&self.recipe.run(&call)?, self.field.data_type())
    }

    fn run_by_zone(&self, values: &[ColumnarValue], rows: usize) -> Result<ArrayRef> {
        // The zones of a row, 16 bits each. No function takes more than two such arguments.
        let mut keys = vec![0_u64; rows];
        for index in &self.split_by_zone {
            let array = values[*index].to_array(rows)?;
            for (key, zone) in keys.iter_mut().zip(zoned::zones(&array)) {
                *key = *key << 16 | u64::from(zone.id() as u16);
            }
        }
        let mut groups: Vec<(u64, Vec<u32>)> = Vec::new();
        let mut numbers = HashMap::with_hasher(foldhash::fast::RandomState::default());
        let mut places = Vec::with_capacity(rows);
        for (row, key) in keys.into_iter().enumerate() {
            let number = *numbers.entry(key).or_insert_with(|| {
                groups.push((key, Vec::new()));
                groups.len() - 1
            });
            places.push((number, groups[number].1.len()));
            groups[number].1.push(row as u32);
        }
        let mut results = Vec::with_capacity(groups.len());
        for (key, members) in groups {
            let members = UInt32Array::from(members);
            let (mut types, mut picked) = (self.types.clone(), pick(values, &members)?);
            for (position, index) in self.split_by_zone.iter().rev().enumerate() {
                let zone = Zone::from_id((key >> (16 * position)) as i16);
                types[*index] = types[*index].in_zone(zone);
                picked[*index] =
                    zoned::instants(&picked[*index].to_array(members.len())?, zone).into();
            }
            results.push(self.run_kernel(&picked, &types, members.len())?);
        }
        let results: Vec<&dyn Array> = results.iter().map(AsRef::as_ref).collect();
        Ok(interleave(&results, &places)?)
    }
}

fn pick(values: &[ColumnarValue], rows: &UInt32Array) -> Result<Vec<ColumnarValue>> {
    let picked = values.iter().map(|value| match value {
        ColumnarValue::Array(array) => Ok(take(array, rows, None)?.into()),
        constant => Ok(constant.clone()),
    });
    picked.collect()
}

impl ScalarUDFImpl for Bound {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        static VOLATILE: LazyLock<Signature> = LazyLock::new(|| {
            Signature::new(ANY_ARGUMENTS.type_signature.clone(), Volatility::Volatile)
        });
        match self.is_volatile {
            true => &VOLATILE,
            false => &ANY_ARGUMENTS,
        }
    }

    fn return_type(&self, _: &[DataType]) -> common::Result<DataType> {
        Ok(self.field.data_type().clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> common::Result<FieldRef> {
        Ok(match (self.lowering, args.arg_fields) {
            (Lowering::Argument | Lowering::Cast, [argument]) => Arc::new(
                self.field
                    .as_ref()
                    .clone()
                    .with_nullable(argument.is_nullable()),
            ),
            _ => Arc::clone(&self.field),
        })
    }

    fn is_strict(&self) -> bool {
        self.is_strict
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> common::Result<ColumnarValue> {
        // A constant that fails must not do so for a branch that no row takes.
        if args.number_rows == 0 {
            return Ok(new_empty_array(self.field.data_type()).into());
        }
        let is_constant = !self.is_volatile
            && args
                .args
                .iter()
                .all(|value| matches!(value, ColumnarValue::Scalar(_)));
        Ok(match is_constant {
            true => ScalarValue::try_from_array(&self.run(&args.args, 1)?, 0)?.into(),
            false => self.run(&args.args, args.number_rows)?.into(),
        })
    }

    fn simplify(
        &self,
        mut args: Vec<Expr>,
        _: &SimplifyContext,
    ) -> common::Result<ExprSimplifyResult> {
        Ok(match self.lowering {
            Lowering::None => ExprSimplifyResult::Original(args),
            Lowering::Argument => ExprSimplifyResult::Simplified(args.swap_remove(0)),
            Lowering::Cast => ExprSimplifyResult::Simplified(cast(
                args.swap_remove(0),
                self.field.data_type().clone(),
            )),
        })
    }

    fn preimage(
        &self,
        args: &[Expr],
        value: &Expr,
        _: &SimplifyContext,
    ) -> common::Result<PreimageResult> {
        let range = self
            .preimage
            .as_ref()
            .zip(value.as_literal())
            .and_then(|(of, value)| of(value));
        Ok(match (range, args.last()) {
            (Some((start, end)), Some(expr)) => PreimageResult::Range {
                expr: expr.clone(),
                interval: Box::new(Interval::try_new(start, end)?),
            },
            _ => PreimageResult::None,
        })
    }
}

impl PartialEq for Bound {
    fn eq(&self, other: &Self) -> bool {
        (
            &self.name,
            &self.types,
            &self.returns,
            &self.lambdas,
            self.is_lenient,
        ) == (
            &other.name,
            &other.types,
            &other.returns,
            &other.lambdas,
            other.is_lenient,
        )
    }
}

impl Eq for Bound {}

impl Hash for Bound {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl fmt::Debug for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
