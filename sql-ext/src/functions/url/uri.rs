//! Splits a URI as `java.net.URI` does: by RFC 2396, with nothing normalized.
//!
//! The `url` crate follows the browsers' standard instead. It changes case, drops default ports
//! and accepts spaces, so its answers are not Trino's.

use std::net::Ipv6Addr;

/// The parts are still percent-encoded.
#[derive(Default)]
pub(super) struct Uri<'a> {
    pub scheme: &'a str,
    pub host: &'a str,
    pub port: Option<i32>,
    pub path: &'a str,
    pub query: Option<&'a str>,
    pub fragment: &'a str,
}

const USER_INFO: &[u8] = b";:&=+$,";
const AUTHORITY: &[u8] = b";:&=+$,@";
const PATH: &[u8] = b";:&=+$,@/";
const RESERVED: &[u8] = b";:&=+$,@/?[]";

impl<'a> Uri<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut uri = Self::default();
        let (mut rest, fragment) = text.split_once('#').unwrap_or((text, ""));
        uri.fragment = checked(fragment, RESERVED)?;
        if let Some(end) = rest
            .find([':', '/', '?'])
            .filter(|&end| rest.as_bytes()[end] == b':')
        {
            (uri.scheme, rest) = (&rest[..end], &rest[end + 1..]);
            let is_scheme = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
            let starts_well = uri.scheme.starts_with(|c: char| c.is_ascii_alphabetic());
            if !starts_well || !uri.scheme.bytes().all(is_scheme) || rest.is_empty() {
                return None;
            }
            // Such as `mailto:a@b`, which has no further parts.
            if !rest.starts_with('/') {
                return checked(rest, RESERVED).map(|_| uri);
            }
        }
        if let Some((before, query)) = rest.split_once('?') {
            uri.query = Some(checked(query, RESERVED)?);
            rest = before;
        }
        if let Some(after) = rest.strip_prefix("//") {
            let (authority, path) = after.split_at(after.find('/').unwrap_or(after.len()));
            match server(authority) {
                Some(server) => (uri.host, uri.port) = server,
                None if after.is_empty() && !text.contains(['?', '#']) => return None,
                // An authority need not be a host and a port.
                None => _ = checked(authority, AUTHORITY)?,
            }
            rest = path;
        }
        uri.path = checked(rest, PATH)?;
        Some(uri)
    }
}

/// Passes text made of unreserved characters, escapes, visible non-ASCII characters and `allowed`.
fn checked<'a>(text: &'a str, allowed: &[u8]) -> Option<&'a str> {
    let is_valid = |(index, character): (usize, char)| match character {
        'a'..='z'
        | 'A'..='Z'
        | '0'..='9'
        | '_'
        | '-'
        | '!'
        | '.'
        | '~'
        | '\''
        | '('
        | ')'
        | '*' => true,
        '%' => starts_with_byte(&text[index + 1..]),
        _ if character.is_ascii() => allowed.contains(&(character as u8)),
        _ => !character.is_control() && !character.is_whitespace(),
    };
    text.char_indices().all(is_valid).then_some(text)
}

/// Whether the text starts with two hexadecimal digits.
pub(super) fn starts_with_byte(text: &str) -> bool {
    text.as_bytes()
        .get(..2)
        .is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
}

/// The host and port of `[user@]host[:port]`.
fn server(authority: &str) -> Option<(&str, Option<i32>)> {
    let (user, address) = authority.split_once('@').unwrap_or(("", authority));
    checked(user, USER_INFO)?;
    let (host, port) = if address.starts_with('[') {
        address.split_at(address.find(']')? + 1)
    } else {
        address.split_at(address.find(':').unwrap_or(address.len()))
    };
    let port = match port {
        "" | ":" => None,
        _ => Some(
            port.strip_prefix(':')
                .filter(|port| is_number(port))?
                .parse()
                .ok()?,
        ),
    };
    (is_host_name(host) || is_ipv4(host) || is_ipv6(host)).then_some((host, port))
}

fn is_number(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_host_name(host: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let host = host.strip_suffix('.').unwrap_or(host);
    let top_level = host.rsplit_once('.').map(|(_, label)| label);
    host.split('.').all(is_label)
        && top_level.is_none_or(|label| label.starts_with(|c: char| c.is_ascii_alphabetic()))
}

/// Leading zeros are allowed, which `Ipv4Addr` refuses.
fn is_ipv4(host: &str) -> bool {
    host.split('.').count() == 4
        && host
            .split('.')
            .all(|part| is_number(part) && part.parse::<u8>().is_ok())
}

fn is_ipv6(host: &str) -> bool {
    let Some(inside) = host
        .strip_prefix('[')
        .and_then(|host| host.strip_suffix(']'))
    else {
        return false;
    };
    let (address, scope) = inside.split_once('%').unwrap_or((inside, "0"));
    address.parse::<Ipv6Addr>().is_ok()
        && !scope.is_empty()
        && scope
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte))
}
