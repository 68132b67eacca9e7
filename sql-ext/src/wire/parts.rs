//! Serde forms of the types that our functions hold and that are not ours, for `#[serde(with)]`.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{Field, FieldRef};
use datafusion::common;
use datafusion::logical_expr::{
    AggregateUDF, Operator, WindowFrameUnits, WindowFunctionDefinition, WindowUDF,
};
use datafusion_proto::protobuf;
use prost::Message;
use sandbar_columnar::Operation;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::{decode_aggregate, decode_window, encode_aggregate, encode_window, lambda, unreadable};
use crate::functions::Compiled;

#[derive(Serialize, Deserialize)]
#[serde(remote = "Operation")]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulus,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SortOptions")]
pub struct Order {
    descending: bool,
    nulls_first: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "WindowFrameUnits")]
pub enum Units {
    Rows,
    Range,
    Groups,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "WindowFunctionDefinition")]
pub enum Definition {
    AggregateUDF(#[serde(with = "aggregate")] Arc<AggregateUDF>),
    WindowUDF(#[serde(with = "window")] Arc<WindowUDF>),
}

macro_rules! as_bytes {
    ($($name:ident: $ty:ty = $encode:path, $decode:path;)+) => {$(
        pub mod $name {
            use super::*;

            pub fn serialize<S: Serializer>(value: &$ty, to: S) -> Result<S::Ok, S::Error> {
                to.serialize_bytes(&$encode(value).map_err(ser::Error::custom)?)
            }

            pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<$ty, D::Error> {
                $decode(<&[u8]>::deserialize(from)?).map_err(de::Error::custom)
            }
        }
    )+};
}

as_bytes! {
    aggregate: Arc<AggregateUDF> = encode_aggregate, decode_aggregate;
    compiled: Compiled = lambda::encode, lambda::decode;
    field: FieldRef = encode_field, decode_field;
    operator: Operator = encode_operator, decode_operator;
    window: Arc<WindowUDF> = encode_window, decode_window;
}

/// `prost` writes messages of any depth but reads only 100 levels, which a type can exceed.
pub(super) fn readable_bytes<M: Message + Default>(message: &M) -> common::Result<Vec<u8>> {
    let bytes = message.encode_to_vec();
    M::decode(&bytes[..]).map_err(unreadable)?;
    Ok(bytes)
}

fn encode_field(field: &Field) -> common::Result<Vec<u8>> {
    readable_bytes(&protobuf::Field::try_from(field)?)
}

fn decode_field(bytes: &[u8]) -> common::Result<FieldRef> {
    let field = protobuf::Field::decode(bytes).map_err(unreadable)?;
    Ok(Arc::new(Field::try_from(&field)?))
}

fn encode_operator(operator: &Operator) -> common::Result<Vec<u8>> {
    Ok(format!("{operator:?}").into_bytes())
}

fn decode_operator(bytes: &[u8]) -> common::Result<Operator> {
    let name = String::from_utf8_lossy(bytes);
    Operator::from_proto_name(&name).ok_or_else(|| unreadable(&name))
}
