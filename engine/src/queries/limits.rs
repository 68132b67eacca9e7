//! The limits of one statement: the server's, which a session can lower but not raise.

use std::time::Duration;

use sandbar_common::settings::{LimitSettings, parse_data_size, parse_duration};
use serde::{Deserialize, Serialize};

use crate::session::Variables;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(super) memory: usize,
    /// The key or session property that sets `memory`.
    pub(super) memory_name: &'static str,
    pub(super) can_spill: bool,
    pub(super) run_time: Option<Duration>,
    pub(super) execution_time: Option<Duration>,
    /// Postgres's `statement_timeout`: the run time, less that spent waiting for the client.
    pub(super) active_time: Option<Duration>,
    pub session: SessionLimits,
}

/// What a session has asked for. It holds on workers too, beside their own settings.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub(crate) struct SessionLimits {
    query_max_memory: Option<u64>,
    query_max_memory_per_node: Option<u64>,
    forbids_spilling: bool,
}

impl Limits {
    /// `pool` is the memory of all statements together.
    pub(super) fn new(settings: &LimitSettings, pool: usize) -> Self {
        let memory = settings.max_memory.of(pool);
        Self {
            memory,
            memory_name: match memory < pool {
                true => "query.max-memory-per-node",
                false => "query.max-memory",
            },
            can_spill: settings.is_spill_enabled,
            run_time: settings.max_run_time,
            execution_time: settings.max_execution_time,
            active_time: None,
            session: SessionLimits::default(),
        }
    }

    pub fn lowered_by(self, variables: &Variables) -> Self {
        let value = |name| {
            let value = variables.get(name).ok().map(|(_, value)| value);
            value.filter(|value| !value.is_empty())
        };
        let size = |name| Some(parse_data_size(&value(name)?).ok()?.0);
        let session = SessionLimits {
            query_max_memory: size("query_max_memory"),
            query_max_memory_per_node: size("query_max_memory_per_node"),
            forbids_spilling: value("spill_enabled").is_some_and(|it| it == "off"),
        };
        let lower = |server: Option<Duration>, name| {
            let session = value(name).and_then(|time| parse_duration(&time).ok());
            server.into_iter().chain(session).min()
        };
        Self {
            run_time: lower(self.run_time, "query_max_run_time"),
            execution_time: lower(self.execution_time, "query_max_execution_time"),
            active_time: value("statement_timeout")
                .and_then(|time| parse_timeout(&time))
                .filter(|time| !time.is_zero()),
            ..self.within(session)
        }
    }

    /// With the session's limits on memory and disk.
    pub fn within(mut self, session: SessionLimits) -> Self {
        for (name, size) in [
            ("query_max_memory", session.query_max_memory),
            (
                "query_max_memory_per_node",
                session.query_max_memory_per_node,
            ),
        ] {
            if let Some(size) = size.filter(|size| *size < self.memory as u64) {
                (self.memory, self.memory_name) = (size as usize, name);
            }
        }
        self.can_spill &= !session.forbids_spilling;
        Self { session, ..self }
    }
}

/// As in Postgres, a bare number is milliseconds, and minutes are `min`.
fn parse_timeout(text: &str) -> Option<Duration> {
    match text.trim().parse() {
        Ok(millis) => Some(Duration::from_millis(millis)),
        Err(_) => parse_duration(&text.replace("min", "m")).ok(),
    }
}

/// These three check a session variable, and give its value as `SHOW` will.
pub(crate) fn check_timeout(text: &str) -> Result<String, &'static str> {
    let checked = parse_timeout(text).map(|_| text.trim().to_owned());
    checked.ok_or("a number of milliseconds, or a duration such as '30s' or '5min'")
}

pub(crate) fn check_duration(text: &str) -> Result<String, &'static str> {
    let is_valid = text.is_empty() || parse_duration(text).is_ok();
    let checked = is_valid.then(|| text.trim().to_owned());
    checked.ok_or("a duration such as '30s' or '5m'")
}

pub(crate) fn check_size(text: &str) -> Result<String, &'static str> {
    let is_valid = text.is_empty() || parse_data_size(text).is_ok();
    let checked = is_valid.then(|| text.trim().to_owned());
    checked.ok_or("a size such as '512MB' or '2GB'")
}
