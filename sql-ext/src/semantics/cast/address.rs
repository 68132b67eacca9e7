//! Casts from and to `ipaddress`.

use sandbar_common::error;

use super::Method;
use super::text::unreadable;
use crate::types::{Type, address};

pub(super) fn method(from: &Type, to: &Type) -> Option<Method> {
    Some(match (from, to) {
        (Type::IpAddress, Type::Varbinary) => Method::Keep,
        (Type::IpAddress, Type::Varchar(None)) => Method::Total(|call| {
            call.map(|bytes: &[u8]| {
                Ok(address::from_bytes(bytes).map(|it| it.to_canonical().to_string()))
            })
        }),
        (Type::Varchar(_), _) => Method::Partial(|call| {
            call.map(|text: &str| {
                let address = address::parse(text).ok_or_else(|| unreadable(text, call.returns))?;
                Ok(address.octets().to_vec())
            })
        }),
        (Type::Varbinary, _) => Method::Partial(|call| {
            call.map(|bytes: &[u8]| {
                let address = address::from_bytes(bytes).ok_or_else(|| {
                    let length = bytes.len();
                    error!(
                        InvalidCastArgument,
                        "An IP address has 4 or 16 bytes, not {length}"
                    )
                })?;
                Ok(address.octets().to_vec())
            })
        }),
        _ => return None,
    })
}
