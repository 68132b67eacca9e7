//! Has DataFusion and `datafusion-distributed` encode their own nodes.
//!
//! Each calls back for a node's inputs and expressions. So a message is never deeper than one
//! node, and Protobuf's limit on nesting does not become one on plans.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion_distributed::{BroadcastExec, DistributedCodec, NetworkBoundaryExt};
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalPlanNodeExt,
    PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::physical_expr_node::ExprType;
use datafusion_proto::protobuf::physical_plan_node::PhysicalPlanType;
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalExtensionExprNode, PhysicalPlanNode};

use super::bytes::damaged;
use super::{Reader, Travels, Wire, Writer};
use crate::Plan;

pub(super) struct Stock;

impl Travels for Stock {
    fn write(node: &Plan, out: &mut Writer) -> Result<bool> {
        // DataFusion's form has 32 bits for a limit, and no grouping sets without keys.
        let groups = node.downcast_ref().map(AggregateExec::group_expr);
        if node
            .fetch()
            .is_some_and(|fetch| u32::try_from(fetch).is_err())
            || groups.is_some_and(|it| it.has_grouping_set() && it.expr().is_empty())
        {
            return Ok(false);
        }
        let inputs = Vec::from_iter(node.children().into_iter().cloned());
        let message = PhysicalPlanNode::try_from_physical_plan_with_converter(
            Arc::clone(node),
            out.wire.extensions,
            &Converter::new(out.wire, &inputs),
        )?;
        out.message(&message);
        Ok(true)
    }

    fn read(inputs: Vec<Plan>, from: &mut Reader) -> Result<Plan> {
        let message: PhysicalPlanNode = from.message()?;
        let converter = Converter::new(from.wire, &inputs);
        message.try_into_physical_plan_with_context(&from.wire.decoding()?, &converter)
    }
}

pub(super) struct Network;

impl Travels for Network {
    fn write(node: &Plan, out: &mut Writer) -> Result<bool> {
        if !node.is_network_boundary() && !node.is::<BroadcastExec>() {
            return Ok(false);
        }
        let (mut bytes, converter) = (Vec::new(), Converter::new(out.wire, &[]));
        DistributedCodec.try_encode(Arc::clone(node), &mut bytes, &converter)?;
        out.bytes(&bytes);
        Ok(true)
    }

    fn read(inputs: Vec<Plan>, from: &mut Reader) -> Result<Plan> {
        let (converter, context) = (Converter::new(from.wire, &[]), from.wire.context()?);
        DistributedCodec.try_decode(from.bytes()?, &inputs, context, &converter)
    }
}

impl<'a> Wire<'a> {
    pub(super) fn decoding(&self) -> Result<PhysicalPlanDecodeContext<'a>> {
        Ok(PhysicalPlanDecodeContext::new(
            self.context()?,
            self.extensions,
        ))
    }
}

/// Puts an input's position in its place, and an expression's bytes in the expression's.
pub(super) struct Converter<'a> {
    wire: Wire<'a>,
    inputs: &'a [Plan],
}

impl<'a> Converter<'a> {
    pub fn new(wire: Wire<'a>, inputs: &'a [Plan]) -> Self {
        Self { wire, inputs }
    }
}

impl PhysicalProtoConverterExtension for Converter<'_> {
    fn execution_plan_to_proto(
        &self,
        input: &Plan,
        _: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalPlanNode> {
        let position = self.inputs.iter().position(|it| Arc::ptr_eq(it, input));
        let mut out = Writer::new(self.wire);
        out.number(position.ok_or_else(|| damaged("an operator has a hidden input"))?);
        let reference = datafusion_proto::protobuf::PhysicalExtensionNode {
            node: out.into_bytes(),
            inputs: Vec::new(),
        };
        Ok(PhysicalPlanNode {
            physical_plan_type: Some(PhysicalPlanType::Extension(reference)),
        })
    }

    fn proto_to_execution_plan(
        &self,
        input: &PhysicalPlanNode,
        _: &PhysicalPlanDecodeContext<'_>,
    ) -> Result<Plan> {
        let Some(PhysicalPlanType::Extension(reference)) = &input.physical_plan_type else {
            return Err(damaged("an input is out of place"));
        };
        let position = Reader::new(self.wire, &reference.node).number()?;
        let input = self.inputs.get(position).cloned();
        input.ok_or_else(|| damaged("an input is missing"))
    }

    fn physical_expr_to_proto(
        &self,
        expr: &PhysicalExprRef,
        _: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalExprNode> {
        let encoded = PhysicalExtensionExprNode {
            expr: self.wire.encode_expr(expr)?,
            inputs: Vec::new(),
        };
        Ok(PhysicalExprNode {
            expr_id: None,
            expr_type: Some(ExprType::Extension(encoded)),
        })
    }

    fn proto_to_physical_expr(
        &self,
        expr: &PhysicalExprNode,
        input: &Schema,
        _: &PhysicalPlanDecodeContext<'_>,
    ) -> Result<PhysicalExprRef> {
        match &expr.expr_type {
            Some(ExprType::Extension(encoded)) => self.wire.decode_expr(&encoded.expr, input),
            _ => Err(damaged("an expression is out of place")),
        }
    }
}
