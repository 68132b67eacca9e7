//! Casts, explicit and implicit.
//!
//! A cast that changes no value only changes the type. One that Arrow does exactly and that cannot
//! fail is DataFusion's, which the optimizer and the scan see through. The rest are kernels here.

mod address;
mod number;
mod postgres;
mod text;
mod time;
mod zoned_time;

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array, make_comparator};
use datafusion::arrow::compute::{SortOptions, take};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::logical_expr::Expr;
use sandbar_common::{Result, bail, error};

use super::compare::canonical;
use super::constructors::with_known_zone;
use super::{Builder, Recipe, Session};
use crate::functions::{Bound, Call, Lowering, json};
use crate::types::layout::{conform, rebuild};
use crate::types::pg::Reg;
use crate::types::{Type, Typed, Zone};

type Kernel = fn(&Call) -> Result<ArrayRef>;

enum Method {
    /// The values stay as they are, in whatever layout the new type has.
    Keep,
    Arrow,
    Total(Kernel),
    Partial(Kernel),
}

impl Builder<'_> {
    /// Converts to just `target`, zones included.
    pub fn cast(&self, value: Typed, target: &Type) -> Result<Typed> {
        self.cast_by(value, target, |bound| bound)
    }

    /// `CAST` or `TRY_CAST` as it is written, where a type names no zone.
    pub fn explicit_cast(&self, value: Typed, target: &Type, is_try: bool) -> Result<Typed> {
        let target = target.with_zones_from(&value.ty, self.session.zone);
        self.cast_by(
            value,
            &target,
            |bound| if is_try { bound.lenient() } else { bound },
        )
        .map(with_known_zone)
    }

    fn cast_by(
        &self,
        mut value: Typed,
        target: &Type,
        adjust: impl Fn(Bound) -> Bound,
    ) -> Result<Typed> {
        if value.ty == *target {
            return Ok(value);
        }
        // This is how a parameter gets its type from where it stands.
        if let (Expr::Placeholder(parameter), Type::Unknown) = (&mut value.expr, &value.ty) {
            // Clients know the layout of `oid[]` without asking the catalog, and so ask with it.
            if *target == Type::array(Type::Reg(Reg::Oid)) {
                let oids = DataType::new_list(DataType::UInt32, true);
                parameter.field = Some(Arc::new(Field::new("", oids, true)));
                return self.cast(self.typed(value.expr)?, target);
            }
            let ty = target.in_zone(self.session.zone).as_sent(self.session.zone);
            parameter.field = Some(Arc::new(ty.field("")));
            return self.cast(Typed::new(value.expr, ty), target);
        }
        if matches!(value.ty, Type::Reg(_)) && target.is_numeric() {
            return self.cast_by(Typed::new(value.expr, Type::BigInt), target, adjust);
        }
        let method = method(&value.ty, target, self.session.zone)?;
        if matches!(method, Method::Keep) && value.ty.arrow() == target.arrow() {
            return Ok(Typed::new(value.expr, target.clone()));
        }
        let zone = match target {
            Type::TimestampTz(_, Some(zone)) => format!(" {zone}"),
            _ if target.contains(&|ty| matches!(ty, Type::TimestampTz(..))) => {
                format!(" {}", target.arrow())
            }
            _ => String::new(),
        };
        let name = format!("cast[{} as {target}{zone}]", value.ty);
        let mut bound = self.kernel(name, target.clone(), Recipe::Cast).strict();
        bound.can_fail = matches!(method, Method::Partial(_));
        bound.preimage = time::preimage(&value.ty, target);
        if matches!(method, Method::Arrow) {
            bound.lowering = Lowering::Cast;
        }
        Ok(adjust(bound).call(vec![value]))
    }
}

pub(super) fn convert(call: &Call) -> Result<ArrayRef> {
    method(&call.types[0], call.returns, call.session.zone)?.kernel()(call)
}

/// A cast from within a kernel.
pub fn cast_array(
    values: &ArrayRef,
    from: &Type,
    to: &Type,
    session: &Session,
) -> Result<ArrayRef> {
    Call::run(
        method(from, to, session.zone)?.kernel(),
        (values, from),
        to,
        session,
    )
}

impl Method {
    fn kernel(&self) -> Kernel {
        match self {
            Self::Keep | Self::Arrow => |call| conform(call.values(0)?, &call.returns.arrow()),
            Self::Total(kernel) | Self::Partial(kernel) => *kernel,
        }
    }
}

fn method(from: &Type, to: &Type, session_zone: Zone) -> Result<Method> {
    use Type::*;
    let is_number = |ty: &Type| ty.is_numeric() || *ty == Boolean;
    let found = match (from, to) {
        _ if from == to => Some(Method::Keep),
        (Unknown, _) => Some(Method::Keep),
        (_, Json) => json::can_cast_to_json(from).then_some(Method::Partial(|call| {
            json::cast_to_json(call.values(0)?, &call.types[0])
        })),
        (Json, _) => json::can_cast_from_json(to).then_some(Method::Partial(|call| {
            json::cast_from_json(call.values(0)?, call.returns, call.session)
        })),
        (Array(_), Array(_)) | (Map(..), Map(..)) | (Row(_), Row(_)) => {
            nested_method(from, to, session_zone)
        }
        (Reg(_), _) | (_, Reg(_)) => postgres::oid_method(from, to),
        (Varchar(_), Array(element)) if !element.is_nested() => {
            let is_readable = method(from, element, session_zone).is_ok();
            is_readable.then_some(Method::Partial(postgres::read_array))
        }
        _ if is_number(from) && is_number(to) => Some(number::method(from, to)),
        (IpAddress, _) | (_, IpAddress) => address::method(from, to),
        (TimeTz(_), _) | (_, TimeTz(_)) if !to.is_text() => zoned_time::method(from, to),
        _ if from.is_text() || to.is_text() || *from == Uuid || *to == Uuid => {
            text::method(from, to)
        }
        _ => time::method(from, to, session_zone),
    };
    found.ok_or_else(|| error!(TypeMismatch, "Cannot cast {from} to {to}"))
}

fn nested_method(from: &Type, to: &Type, session_zone: Zone) -> Option<Method> {
    let (sources, targets) = (from.children(), to.children());
    let methods = sources
        .iter()
        .zip(&targets)
        .map(|(from, to)| method(from, to, session_zone).ok());
    let methods: Vec<_> = methods
        .collect::<Option<_>>()
        .filter(|_| sources.len() == targets.len())?;
    let may_merge_keys = matches!(
        (from, &methods[0]),
        (Type::Map(..), Method::Arrow | Method::Total(_))
    );
    Some(
        if methods.iter().all(|method| matches!(method, Method::Keep)) {
            Method::Keep
        } else if may_merge_keys
            || methods
                .iter()
                .any(|method| matches!(method, Method::Partial(_)))
        {
            Method::Partial(cast_nested)
        } else {
            Method::Total(cast_nested)
        },
    )
}

fn cast_nested(call: &Call) -> Result<ArrayRef> {
    let values = call.values(0)?;
    // This leaves behind the elements that belong to no row, which must not raise an error.
    let rows: UInt32Array = (0..values.len())
        .map(|row| values.is_valid(row).then_some(row as u32))
        .collect();
    let values = take(values, &rows, None)?;
    let (sources, targets) = (call.types[0].children(), call.returns.children());
    let result = rebuild(&values, &call.returns.arrow(), |position, child, _| {
        let child = cast_array(child, sources[position], targets[position], call.session)?;
        if position == 0 && matches!(call.returns, Type::Map(..)) && child.logical_null_count() > 0
        {
            bail!(InvalidCastArgument, "The key of a map cannot be NULL");
        }
        Ok(child)
    })?;
    if matches!(call.returns, Type::Map(..)) && sources[0] != targets[0] {
        check_keys(&result)?;
    }
    Ok(result)
}

fn check_keys(maps: &ArrayRef) -> Result<()> {
    let sorted = canonical(maps)?;
    let maps = sorted.as_map();
    let compare = make_comparator(maps.keys(), maps.keys(), SortOptions::default())?;
    let mut later = maps
        .offsets()
        .windows(2)
        .flat_map(|ends| ends[0] as usize + 1..ends[1] as usize);
    if later.any(|entry| compare(entry - 1, entry).is_eq()) {
        bail!(InvalidCastArgument, "The cast gives a map duplicate keys");
    }
    Ok(())
}
