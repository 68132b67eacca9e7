//! The form in which a stage's plan goes to a worker. Both ends are the same build.
//!
//! Each operator of ours keeps its encoding beside it. DataFusion encodes its own, one node at a
//! time, through [`stock`]. Whatever would not arrive exactly as it left is refused.

mod bytes;
mod expressions;
mod stock;

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::PlanProperties;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;

use crate::Plan;
use crate::compact::Compact;
use crate::distribute::operators::{Collect, Keep, Kept, Pack, Share, Stage, Unpack};
use crate::operator::{Batches, Operator, unordered};
use crate::physical::{HashAggregateExec, SharedHashJoinExec};
use crate::window::HashWindowExec;
use crate::yield_after_fan_out::Dose;
pub use bytes::{Reader, Writer};

/// The functions and the operators that other crates define.
pub trait Extensions: PhysicalExtensionCodec {
    /// Returns whether the node is one of them.
    fn write(&self, node: &Plan, out: &mut Writer) -> Result<bool>;

    fn read(&self, inputs: &[Plan], from: &mut Reader) -> Result<Plan>;
}

/// An operator of ours that workers can run. Its inputs travel apart from it.
pub(crate) trait Travels {
    /// Returns whether the node is of this kind.
    fn write(node: &Plan, out: &mut Writer) -> Result<bool>;

    fn read(inputs: Vec<Plan>, from: &mut Reader) -> Result<Plan>;
}

struct Kind {
    write: fn(&Plan, &mut Writer) -> Result<bool>,
    read: fn(Vec<Plan>, &mut Reader) -> Result<Plan>,
}

const fn kind<T: Travels>() -> Kind {
    Kind {
        write: T::write,
        read: T::read,
    }
}

/// A node's kind travels as its position here.
const KINDS: &[Kind] = &[
    kind::<SharedHashJoinExec>(),
    kind::<HashAggregateExec>(),
    kind::<HashWindowExec>(),
    kind::<Compact>(),
    kind::<Dose>(),
    kind::<Stage>(),
    kind::<Keep>(),
    kind::<Kept>(),
    kind::<Pack>(),
    kind::<Unpack>(),
    kind::<Extension>(),
    kind::<stock::Network>(),
    kind::<stock::Stock>(),
];

struct Extension;

impl Travels for Extension {
    fn write(node: &Plan, out: &mut Writer) -> Result<bool> {
        out.wire.extensions.write(node, out)
    }

    fn read(inputs: Vec<Plan>, from: &mut Reader) -> Result<Plan> {
        from.wire.extensions.read(&inputs, from)
    }
}

#[derive(Clone, Debug)]
struct Sealed(Vec<u8>);

impl Operator for Sealed {
    const NAME: &str = "SealedExec";

    fn properties(&self, _: &[Plan]) -> Arc<PlanProperties> {
        unordered(Arc::new(Schema::empty()), 1)
    }

    fn execute(&self, _: &[Plan], _: usize, _: Arc<TaskContext>) -> Result<Batches> {
        internal_err!("A sealed plan cannot be run")
    }
}

#[derive(Clone, Copy)]
pub struct Wire<'a> {
    extensions: &'a dyn Extensions,
    side: Side<'a>,
}

#[derive(Clone, Copy)]
enum Side<'a> {
    /// Only finds out whether encoding would succeed, before the values of subqueries are known.
    Trial,
    Sender {
        task: usize,
    },
    Receiver(&'a TaskContext),
}

impl<'a> Wire<'a> {
    /// One leaf that holds a stage's whole plan, with the share of each scan that `task` reads.
    pub fn seal(extensions: &'a dyn Extensions, plan: &Plan, task: usize) -> Result<Plan> {
        let side = Side::Sender { task };
        let mut out = Writer::new(Self { extensions, side });
        out.plan(plan)?;
        Ok(Sealed(out.into_bytes()).over([]))
    }

    pub fn sealed_bytes(node: &Plan) -> Result<&[u8]> {
        match Sealed::of(node) {
            Some(sealed) => Ok(&sealed.0),
            None => internal_err!("{} cannot be sent to a worker", node.name()),
        }
    }

    pub fn unseal(
        extensions: &'a dyn Extensions,
        bytes: &'a [u8],
        context: &'a TaskContext,
    ) -> Result<Plan> {
        let side = Side::Receiver(context);
        Reader::new(Self { extensions, side }, bytes).plan()
    }

    /// Whether a worker could run this one node.
    pub(crate) fn carries(extensions: &'a dyn Extensions, node: &Plan) -> bool {
        let side = Side::Trial;
        let wire = Self { extensions, side };
        let outcome = match node.children().is_empty() {
            // A scan's files need no trial, and can be many.
            true => node
                .apply_expressions(&mut |expr| {
                    wire.encode_expr(expr).map(|_| TreeNodeRecursion::Continue)
                })
                .map(drop),
            false => Writer::new(wire).node(node),
        };
        outcome.is_ok()
    }

    fn context(&self) -> Result<&'a TaskContext> {
        match self.side {
            Side::Receiver(context) => Ok(context),
            _ => internal_err!("Only a worker decodes plans"),
        }
    }
}

impl Writer<'_> {
    pub fn plan(&mut self, plan: &Plan) -> Result<()> {
        if let Side::Sender { task } = self.wire.side
            && let Some(its_own) = Share::for_task(plan, task)?.or(Collect::for_worker(plan)?)
        {
            return self.plan(&its_own);
        }
        self.list(plan.children(), Self::plan)?;
        self.node(plan)
    }

    fn node(&mut self, node: &Plan) -> Result<()> {
        for (position, kind) in KINDS.iter().enumerate() {
            let mut body = Writer::new(self.wire);
            if (kind.write)(node, &mut body)? {
                self.number(position);
                self.bytes(&body.into_bytes());
                return Ok(());
            }
        }
        internal_err!("{} cannot be sent to a worker", node.name())
    }
}

impl Reader<'_> {
    pub fn plan(&mut self) -> Result<Plan> {
        let inputs = self.list(Self::plan)?;
        let kind = KINDS.get(self.number()?);
        let kind =
            kind.ok_or_else(|| internal_datafusion_err!("A plan has an unknown operator"))?;
        (kind.read)(inputs, &mut Reader::new(self.wire, self.bytes()?))
    }
}

/// The inputs of an operator that has exactly `N`.
pub(crate) fn exactly<const N: usize>(inputs: Vec<Plan>) -> Result<[Plan; N]> {
    let wrong = |_: Vec<Arc<_>>| internal_datafusion_err!("An operator must have {N} inputs");
    inputs.try_into().map_err(wrong)
}
