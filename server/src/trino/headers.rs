//! The `X-Trino-` headers. The client keeps its session: it sends all of it with each statement,
//! and the reply says what to change.

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use sandbar_common::{Result, error};
use sandbar_engine::{Carried, Session};

use super::types::Precision;

/// Trino's name for the variable that `SET TIME ZONE` sets.
const TIME_ZONE_PROPERTY: &str = "time_zone_id";
pub const TIME_ZONE: &str = "timezone";
/// We have the client carry this among its properties, so that it cannot use a version twice.
pub const USED_VERSION: &str = "txn_last_used";

/// What a client sends with a statement.
pub struct Sent {
    pub source: Option<String>,
    pub carried: Carried,
    /// Names and texts.
    pub prepared: Vec<(String, String)>,
    pub transaction: Transaction,
    pub precision: Precision,
}

pub enum Transaction {
    /// The client would not carry one.
    Unsupported,
    None,
    Open(String),
}

impl Sent {
    pub fn read(headers: &HeaderMap) -> Result<Self> {
        let owned = |name| Ok::<_, sandbar_common::Error>(text(headers, name)?.map(str::to_owned));
        let mut variables = Vec::new();
        variables.extend(owned("X-Trino-Time-Zone")?.map(|zone| (TIME_ZONE.to_owned(), zone)));
        let properties = pairs(headers, "X-Trino-Session")?.into_iter();
        let (mut used, properties): (Vec<_>, Vec<_>) =
            properties.partition(|(name, _)| name == USED_VERSION);
        let properties = properties.into_iter();
        variables.extend(properties.map(|(name, value)| match name.as_str() {
            TIME_ZONE_PROPERTY => (TIME_ZONE.to_owned(), value),
            _ => (name, value),
        }));
        let capabilities = items(headers, "X-Trino-Client-Capabilities")?;
        Ok(Self {
            source: owned("X-Trino-Source")?,
            carried: Carried {
                catalog: owned("X-Trino-Catalog")?,
                schema: owned("X-Trino-Schema")?,
                variables,
                used_version: used.pop().map(|(_, value)| value),
            },
            prepared: pairs(headers, "X-Trino-Prepared-Statement")?,
            transaction: match text(headers, "X-Trino-Transaction-Id")? {
                None => Transaction::Unsupported,
                Some(id) if id.eq_ignore_ascii_case("none") => Transaction::None,
                Some(id) => Transaction::Open(id.to_owned()),
            },
            precision: match capabilities.contains(&"PARAMETRIC_DATETIME") {
                true => Precision::Exact,
                false => Precision::Milliseconds,
            },
        })
    }

    /// The client's spelling of the name, and the text. The last of one name counts.
    pub fn prepared(&self, name: &str) -> Result<&(String, String)> {
        let wanted = name.to_lowercase();
        let found = self
            .prepared
            .iter()
            .rfind(|it| it.0.to_lowercase() == wanted);
        found.ok_or_else(|| error!(NotFound, "Prepared statement not found: {name}"))
    }
}

pub fn user(headers: &HeaderMap) -> Result<Option<&str>> {
    text(headers, "X-Trino-User")
}

/// A blank header is no header.
fn text<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>> {
    let text = headers.get(name).map(|it| utf8(it, name)).transpose()?;
    Ok(text.map(str::trim).filter(|text| !text.is_empty()))
}

fn utf8<'a>(value: &'a HeaderValue, name: &str) -> Result<&'a str> {
    str::from_utf8(value.as_bytes())
        .map_err(|_| error!(ProtocolViolation, "The header {name} is not UTF-8"))
}

/// A list may be one header with commas, or many headers.
fn items<'a>(headers: &'a HeaderMap, name: &str) -> Result<Vec<&'a str>> {
    let mut items = Vec::new();
    for value in headers.get_all(name) {
        let parts = utf8(value, name)?.split(',').map(str::trim);
        items.extend(parts.filter(|item| !item.is_empty()));
    }
    Ok(items)
}

fn pairs(headers: &HeaderMap, name: &str) -> Result<Vec<(String, String)>> {
    let decode = |text: &str| {
        let spaced = text.trim().replace('+', " ");
        let decoded = percent_decode_str(&spaced).decode_utf8();
        decoded.ok().map(|text| text.into_owned())
    };
    let pair = |item: &str| {
        let pair = item.split_once('=');
        let pair = pair.and_then(|(key, value)| Some((decode(key)?, decode(value)?)));
        pair.ok_or_else(|| {
            error!(
                ProtocolViolation,
                "The header {name} must be a list of name=value, in URL-encoded UTF-8"
            )
        })
    };
    items(headers, name)?.into_iter().map(pair).collect()
}

/// What a client is to change in its session.
#[derive(Clone, Default)]
pub struct Changes(pub HeaderMap);

impl Changes {
    pub fn use_schema(&mut self, catalog: Option<String>, schema: Option<String>) -> Result<()> {
        let parts = [
            ("x-trino-set-catalog", catalog),
            ("x-trino-set-schema", schema),
        ];
        for (header, name) in parts {
            if let Some(name) = name {
                self.add(header, &name)?;
            }
        }
        Ok(())
    }

    pub fn set(&mut self, variable: &str, value: &str) -> Result<()> {
        let pair = format!("{}={}", property(variable), encode(value));
        self.add("x-trino-set-session", &pair)
    }

    pub fn reset(&mut self, variable: &str) -> Result<()> {
        self.add("x-trino-clear-session", property(variable))
    }

    pub fn prepare(&mut self, name: &str, text: &str) -> Result<()> {
        let pair = format!("{}={}", encode(name), encode(text));
        self.add("x-trino-added-prepare", &pair)
    }

    pub fn deallocate(&mut self, name: &str) -> Result<()> {
        self.add("x-trino-deallocated-prepare", &encode(name))
    }

    pub fn start_transaction(&mut self, id: &str) -> Result<()> {
        self.add("x-trino-started-transaction-id", id)
    }

    pub fn end_transaction(&mut self) -> Result<()> {
        self.add("x-trino-clear-transaction-id", "true")
    }

    /// Has the client forget the other spellings of a variable, which would compete with this one.
    pub fn forget_spellings(&mut self, variable: &str, sent: &Carried) -> Result<()> {
        let own = Session::app_variable(variable);
        let mut names = sent.variables.iter().map(|(name, _)| name);
        names.try_for_each(|name| match own {
            Some(_) if name != variable && Session::app_variable(name) == own => self.reset(name),
            _ => Ok(()),
        })
    }

    fn add(&mut self, name: &'static str, value: &str) -> Result<()> {
        let refusal = || error!(NotSupported, "The header {name} cannot carry {value:?}");
        let value = HeaderValue::from_bytes(value.as_bytes()).map_err(|_| refusal())?;
        let added = self.0.try_append(HeaderName::from_static(name), value);
        added.map(drop).map_err(|_| refusal())
    }
}

fn property(variable: &str) -> &str {
    match variable.eq_ignore_ascii_case(TIME_ZONE) {
        true => TIME_ZONE_PROPERTY,
        false => variable,
    }
}

fn encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
