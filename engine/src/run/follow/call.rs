//! The call of `follow_changes`, and its arguments.

use std::time::Duration;

use datafusion::common::ScalarValue;
use sandbar_catalog::delta::{FollowStart, Ignore};
use sandbar_common::ErrorCode::InvalidFunctionArgument;
use sandbar_common::settings::parse_duration;
use sandbar_common::{Result, TableName, bail};
use sandbar_sql_ext::{Constant, Invocation, Query, Relation};

use crate::run::arguments::version;
use crate::run::{Request, Scope};

pub(crate) const FOLLOW_CHANGES: &str = "follow_changes";

const PARAMETERS: [&str; 7] = [
    "table_name",
    "starting_version",
    "starting_timestamp",
    "ending_version",
    "poll_interval",
    "ignore_deletes",
    "ignore_changes",
];
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A follower looks at the log without a slot, so it must not do so all the time.
const LEAST_POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Arguments {
    pub table: TableName,
    pub start: FollowStart,
    pub end: Option<i64>,
    pub poll_interval: Duration,
    pub ignore: Ignore,
}

/// The call, if it is all that the query reads.
pub(crate) fn followed(query: &Query) -> Option<&Invocation> {
    let [Relation::Function(call)] = query.relations() else {
        return None;
    };
    let name = (call.name.schema(), call.name.table());
    (name == (None, FOLLOW_CHANGES)).then_some(call)
}

impl Request {
    /// NULL is the same as no argument.
    pub(super) fn follow_arguments(&self, call: &Invocation) -> Result<Arguments> {
        let mut call = call.clone();
        // The table may come by position, and the rest by name.
        if let [first, second, ..] = &mut call.arguments[..]
            && second.name.is_some()
        {
            first.name.get_or_insert_with(|| PARAMETERS[0].to_owned());
        }
        let [table, first, time, last, interval, deletes, changes] =
            call.bind(PARAMETERS, InvalidFunctionArgument)?;
        let table = self.table_in_text(PARAMETERS[0], table, &Scope::default())?;
        let start = match (self.given(first)?, self.given(time)?) {
            (Some(_), Some(_)) => bail!(
                InvalidFunctionArgument,
                "Give starting_version or starting_timestamp, not both"
            ),
            (Some(first), _) if is_latest(&first) => FollowStart::Latest,
            (Some(first), _) => FollowStart::Version(version(&first)?),
            (_, Some(time)) => FollowStart::Timestamp(self.instant(&time)?),
            // The start may be a parameter. To describe the query, any that suits every end will do.
            _ if self.parameters.is_none() => FollowStart::Version(0),
            _ => FollowStart::Snapshot,
        };
        let deletes = self.switch("ignore_deletes", deletes)?;
        let ignore = match (self.switch("ignore_changes", changes)?, deletes) {
            (true, _) => Ignore::Changes,
            (_, true) => Ignore::Deletes,
            _ => Ignore::Nothing,
        };
        let interval = self.given(interval)?;
        Ok(Arguments {
            table,
            start,
            end: self.given(last)?.as_ref().map(version).transpose()?,
            poll_interval: interval.map_or(Ok(DEFAULT_POLL_INTERVAL), poll_interval)?,
            ignore,
        })
    }

    fn switch(&self, name: &str, argument: Option<&Constant>) -> Result<bool> {
        match self.given(argument)? {
            None => Ok(false),
            Some(ScalarValue::Boolean(Some(is_on))) => Ok(is_on),
            Some(_) => bail!(TypeMismatch, "Argument '{name}' must be true or false"),
        }
    }
}

fn is_latest(value: &ScalarValue) -> bool {
    let text = value.try_as_str().flatten();
    text.is_some_and(|text| text.eq_ignore_ascii_case("latest"))
}

fn poll_interval(value: ScalarValue) -> Result<Duration> {
    match value.try_as_str().flatten().map(parse_duration) {
        Some(Ok(interval)) if interval >= LEAST_POLL_INTERVAL => Ok(interval),
        _ => bail!(
            InvalidFunctionArgument,
            "poll_interval must be text such as '500ms' or '5s', and at least \
             {LEAST_POLL_INTERVAL:?}"
        ),
    }
}
