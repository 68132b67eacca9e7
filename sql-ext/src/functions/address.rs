//! IP addresses.

use sandbar_common::error;

use crate::functions::Registry;
use crate::types::address::{self, Network};

pub(super) fn define(registry: &mut Registry) {
    registry.topic("IP address");
    registry
        .function(
            "contains",
            "Whether a network, such as `'10.0.0.0/8'`, has an address.",
        )
        .scalar("(varchar, ipaddress) -> boolean", |call| {
            let mut networks = call.cache(|text| {
                Network::parse(text)
                    .ok_or_else(|| error!(InvalidFunctionArgument, "Invalid CIDR: '{text}'"))
            });
            call.map(|(network, bytes): (&str, &[u8])| {
                let network = networks.get(network)?;
                Ok(address::from_bytes(bytes).map(|address| network.contains(address)))
            })
        });
}
