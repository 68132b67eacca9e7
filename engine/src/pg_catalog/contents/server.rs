//! The tables of `pg_catalog` that are the same in every catalog: types, roles, settings and the like.

use itertools::Itertools;
use sandbar_sql_ext::pg::{BASE_TYPES, BaseType};

use super::Contents;
use super::functions::{FUNCTIONS, Function, codec};
use crate::pg_catalog::database::Database;
use crate::pg_catalog::oids::{self, Range};
use crate::pg_catalog::rows::{Row, row};

/// The role that stands as the owner of everything. Access rules say who may do what.
pub(super) const OWNER: &str = "sandbar";

pub(super) fn contents(table: &str) -> Option<Contents> {
    Some(Contents::Fixed(match table {
        "pg_am" => |_| vec![row! { oid: oids::DELTA, amname: "delta", amtype: "t" }],
        "pg_collation" => collations,
        "pg_database" => databases,
        "pg_language" => |_| {
            vec![row! { oid: oids::INTERNAL_LANGUAGE, lanname: "internal", lanowner: oids::OWNER }]
        },
        "pg_proc" => |_| FUNCTIONS.iter().map(Function::row).collect(),
        "pg_roles" | "pg_user" => role_rows,
        "pg_settings" => settings,
        "pg_stat_activity" => activity,
        "pg_tablespace" => |_| {
            vec![
                row! { oid: oids::DEFAULT_TABLESPACE, spcname: "pg_default", spcowner: oids::OWNER },
            ]
        },
        "pg_type" => |_| BASE_TYPES.iter().flat_map(type_and_array).collect(),
        _ => return None,
    }))
}

/// The owner and the session's user. No user is shown the others.
pub(in crate::pg_catalog) fn roles(database: &Database) -> Vec<(i64, &str)> {
    let user = database.context.user.as_str();
    let own = (user != OWNER).then(|| (role_oid(user), user));
    [(oids::OWNER, OWNER)].into_iter().chain(own).collect()
}

fn role_oid(user: &str) -> i64 {
    match user {
        OWNER => oids::OWNER,
        _ => Range::Role.oid(&[user]),
    }
}

fn role_rows(database: &Database) -> Vec<Row> {
    let rows = roles(database).into_iter().map(|(oid, name)| {
        let mut row = row! {
            oid: oid,
            rolname: name,
            rolinherit: true,
            rolcanlogin: name == database.context.user,
            rolconnlimit: -1,
            usesysid: oid,
            usename: name,
        };
        let lacking = "rolsuper rolcreaterole rolcreatedb rolreplication rolbypassrls usesuper \
                       usecreatedb userepl usebypassrls";
        row.extend(lacking.split(' ').map(|column| (column, false.into())));
        row
    });
    rows.collect()
}

fn collations(_: &Database) -> Vec<Row> {
    vec![row! {
        oid: oids::DEFAULT_COLLATION,
        collname: "default",
        collnamespace: oids::PG_CATALOG,
        collowner: oids::OWNER,
        collprovider: "d",
        collisdeterministic: true,
        collencoding: -1,
    }]
}

fn databases(database: &Database) -> Vec<Row> {
    const UTF8: i32 = 6;
    let rows = database.catalogs().into_iter().map(|name| {
        row! {
            oid: Range::Database.oid(&[&name]),
            datname: name,
            datdba: oids::OWNER,
            encoding: UTF8,
            datlocprovider: "c",
            datallowconn: true,
            datconnlimit: -1,
            dattablespace: oids::DEFAULT_TABLESPACE,
            datcollate: "C",
            datctype: "C",
        }
    });
    rows.collect()
}

fn settings(database: &Database) -> Vec<Row> {
    let rows = database.variables.all().map(|(name, value, description)| {
        row! { name: name, setting: value, short_desc: description, vartype: "string" }
    });
    rows.collect()
}

/// The latest statement of each session that is running one, if the user may see it.
fn activity(database: &Database) -> Vec<Row> {
    let Some(session) = database.session.upgrade() else {
        return Vec::new();
    };
    let statements = session.engine.queries(&session.user).list().into_iter();
    let running = statements.filter(|it| !it.state.is_done());
    let rows = running.unique_by(|it| it.client.pid).map(|it| {
        // As in Postgres, where others connect from is not shown.
        let address = it.client.address.filter(|_| it.user == session.user);
        let start = it.created.timestamp_millis() * 1000;
        row! {
            datid: it.catalog.as_deref().map(|name| Range::Database.oid(&[name])),
            datname: it.catalog,
            pid: it.client.pid,
            usesysid: role_oid(&it.user),
            usename: it.user,
            application_name: it.client.source.unwrap_or_default(),
            client_addr: address.map(|it| it.ip().to_string()),
            client_port: address.map(|it| i32::from(it.port())),
            query_start: start,
            state_change: start,
            state: "active",
            query: &*it.text,
            backend_type: "client backend",
        }
    });
    rows.collect()
}

fn type_and_array(base: &BaseType) -> Vec<Row> {
    let shared = |codec_stem: &str| {
        row! {
            typnamespace: oids::PG_CATALOG,
            typowner: oids::OWNER,
            typtype: if base.category == "P" { "p" } else { "b" },
            typisdefined: true,
            typdelim: ",",
            typinput: codec(codec_stem, "in"),
            typoutput: codec(codec_stem, "out"),
            typreceive: codec(codec_stem, "recv"),
            typsend: codec(codec_stem, "send"),
            typalign: "i",
            typstorage: "p",
            typtypmod: -1,
        }
    };
    let own = row! {
        oid: base.oid,
        typname: base.name,
        typlen: base.size,
        typbyval: (1..=8).contains(&base.size),
        typcategory: base.category,
        typarray: base.array_oid,
    };
    let array = row! {
        oid: base.array_oid,
        typname: format!("_{}", base.name),
        typlen: -1,
        typcategory: "A",
        typelem: base.oid,
    };
    let mut rows = vec![[own, shared(base.name)].concat()];
    rows.extend((base.array_oid != 0).then(|| [array, shared("array_")].concat()));
    rows
}
