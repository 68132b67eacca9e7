//! IP addresses. One of version 4 is held as the IPv6 address that maps it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

fn widened(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

/// The scope of an IPv6 address, as in `fe80::1%eth0`, is dropped.
pub fn parse(text: &str) -> Option<Ipv6Addr> {
    match text.split_once('%') {
        Some((address, _)) => address.parse().ok(),
        None => text.parse().ok().map(widened),
    }
}

/// Takes 4 bytes or 16.
pub fn from_bytes(bytes: &[u8]) -> Option<Ipv6Addr> {
    match <[u8; 4]>::try_from(bytes) {
        Ok(bytes) => Some(Ipv4Addr::from(bytes).to_ipv6_mapped()),
        Err(_) => <[u8; 16]>::try_from(bytes).ok().map(Ipv6Addr::from),
    }
}

/// The addresses that share their first bits.
pub struct Network {
    base: u128,
    host_mask: u128,
}

impl Network {
    /// Reads `10.0.0.0/8`. As in Trino, only an IPv6 network may have bits set past its prefix.
    pub fn parse(text: &str) -> Option<Self> {
        let (base, length) = text.split_once('/')?;
        let is_version_4 = !base.contains(':');
        let length = u32::from(length.parse::<u8>().ok()?) + if is_version_4 { 96 } else { 0 };
        let base = parse(base)?.to_bits();
        let host_mask = u128::MAX.checked_shr(length).unwrap_or(0);
        let is_valid = length <= u128::BITS && !(is_version_4 && base & host_mask != 0);
        is_valid.then_some(Self { base, host_mask })
    }

    pub fn contains(&self, address: Ipv6Addr) -> bool {
        address.to_bits() | self.host_mask == self.base | self.host_mask
    }
}
