//! Facts about the session and the server, and their settings.

use datafusion::arrow::array::{ArrayRef, AsArray};
use sandbar_common::{ErrorCode, Result, bail};

use super::find_object;
use crate::functions::kernel::text_lists;
use crate::functions::{Call, Registry};
use crate::types::pg::{Reg, VERSION};

const ENCODING: (i64, &str) = (6, "UTF8");

pub(super) fn define(registry: &mut Registry) {
    registry
        .function("$version", "The version, as Postgres's clients read it.")
        .scalar("() -> varchar", |call| {
            let own = env!("CARGO_PKG_VERSION");
            call.map(|(): ()| Ok(format!("PostgreSQL {VERSION} (Sandbar {own})")))
        });
    registry
        .function("current_database", "The session's catalog.")
        .rewrite("() -> varchar", |site| {
            Ok(site.call("current_catalog", Vec::new())?.expr)
        });
    registry
        .function(
            "current_schemas",
            "The session's schema, after pg_catalog if the argument is true.",
        )
        .scalar("(boolean) -> array(varchar)", |call| {
            let flags = call.array(0)?;
            text_lists(call, std::slice::from_ref(&flags), |row, schemas| {
                let implicit = flags.as_boolean().value(row).then_some("pg_catalog");
                let all = implicit.into_iter().chain(call.session.schema.as_deref());
                all.for_each(|schema| schemas.append_value(schema));
                Ok(())
            })
        });
    registry
        .function(
            "current_setting",
            "A variable's value. With true, NULL if there is no such variable.",
        )
        .scalar("(varchar) -> varchar", |call| {
            call.map(|name: &str| call.session.directory()?.setting(name))
        })
        .scalar("(varchar, boolean) -> varchar", optional_setting);
    registry
        .function("set_config", "Sets a variable for the session.")
        .volatile()
        .scalar("(varchar, varchar, boolean) -> varchar", |call| {
            call.map(
                |(name, value, is_local): (&str, &str, bool)| match is_local {
                    true => bail!(NotSupported, "set_config cannot be local. Use SET LOCAL"),
                    false => call.session.directory()?.set(name, value),
                },
            )
        });
    registry
        .function("getdatabaseencoding", "UTF8.")
        .scalar("() -> varchar", |call| call.map(|(): ()| Ok(ENCODING.1)));
    registry
        .function("pg_client_encoding", "The encoding of the client's text.")
        .scalar("() -> varchar", |call| {
            call.map(|(): ()| call.session.directory()?.setting("client_encoding"))
        });
    registry
        .function("pg_encoding_to_char", "UTF8, for its number.")
        .scalar("(bigint) -> varchar", |call| {
            call.map(|number: i64| Ok((number == ENCODING.0).then_some(ENCODING.1)))
        });
    registry
        .function("pg_backend_pid", "The session's number.")
        .scalar("() -> integer", |call| {
            call.map(|(): ()| Ok(call.session.directory()?.pid()))
        });
    registry
        .function("pg_is_in_recovery", "False.")
        .scalar("() -> boolean", |call| call.map(|(): ()| Ok(false)));
    registry
        .function(
            "pg_is_other_temp_schema",
            "False, since no session sees another's.",
        )
        .scalar("(oid) -> boolean", |call| call.map(|_: i64| Ok(false)));
    registry
        .function("pg_my_temp_schema", "The schema of temporary tables, or 0.")
        .scalar("() -> oid", |call| {
            let own = find_object(call.session, Reg::Namespace, "pg_temp")?;
            call.map(|(): ()| Ok(own.unwrap_or(0)))
        });
    registry
        .function(
            "pg_advisory_unlock_all",
            "Nothing, since there are no advisory locks.",
        )
        .scalar("() -> varchar", |call| call.map(|(): ()| Ok("")));
}

fn optional_setting(call: &Call) -> Result<ArrayRef> {
    let directory = call.session.directory()?;
    call.map(
        |(name, may_lack): (&str, bool)| match directory.setting(name) {
            Err(error) if may_lack && error.code() == ErrorCode::InvalidSessionProperty => Ok(None),
            value => value.map(Some),
        },
    )
}
