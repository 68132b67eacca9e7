//! A session's variables. Each accepts only the values that the server really honours.

mod postgres;

use std::collections::BTreeMap;

use sandbar_catalog::Catalogs;
use sandbar_common::settings::{SessionProperty, WriteSettings};
use sandbar_common::{Result, error};
use sandbar_exec::{Rule, Rules};
use sandbar_sql_ext::time::{self, UTC};

use super::app_versions::{self, AppVersion, app_variable};
use crate::queries::limits::{check_duration, check_size, check_timeout};
use postgres::{FACTS, TRANSACTION_READ_ONLY};

struct Definition {
    /// As Postgres spells it. Any case is accepted.
    name: &'static str,
    description: &'static str,
    default: &'static str,
    /// The value as `SHOW` will give it, or what the variable accepts.
    check: fn(&str) -> Result<String, &'static str>,
}

impl Definition {
    fn checked(&self, value: &str) -> Result<String> {
        (self.check)(value).map_err(|accepted| {
            error!(
                InvalidSessionProperty,
                "{} cannot be '{value}'. It must be {accepted}", self.name
            )
        })
    }
}

const SEARCH_PATH: usize = 0;
const TIME_ZONE: usize = 1;
const READ_ONLY: usize = 2;
const SCHEMA_EVOLUTION: usize = 3;
const OVERWRITE_MODE: usize = 4;
const DISABLED_RULES: usize = 5;
const APP_ID: usize = 6;
const APP_VERSION: usize = 7;

static DEFINITIONS: &[Definition] = &[
    Definition {
        name: "search_path",
        description: "The schema of a table that is named without one",
        default: "",
        check: first_schema,
    },
    Definition {
        name: "TimeZone",
        description: "The zone of dates and timestamps that have none",
        default: UTC,
        check: |zone| {
            let zone = time::zone(zone);
            zone.map_err(|_| "a zone such as 'UTC', 'Europe/Berlin' or '+05:30'")
        },
    },
    Definition {
        name: "default_transaction_read_only",
        description: "Whether statements and new transactions may only read",
        default: "off",
        check: switch,
    },
    Definition {
        name: "schema_evolution",
        description: "Whether INSERT and MERGE add the columns that their table lacks",
        default: "off",
        check: switch,
    },
    Definition {
        name: "partition_overwrite_mode",
        description: "With dynamic, INSERT OVERWRITE replaces only the partitions that it writes",
        default: "static",
        check: |mode| one_of(mode, &["static", "dynamic"]).ok_or("static or dynamic"),
    },
    Definition {
        name: "disabled_rules",
        description: "The optimizer rules that are turned off",
        default: "",
        check: |names| {
            let rules = names.parse::<Rules>().map_err(|_| Rule::ACCEPTED)?;
            Ok(rules.to_string())
        },
    },
    Definition {
        name: app_versions::APP_ID,
        description: "The application whose writes are idempotent",
        default: "",
        check: app_versions::check_app_id,
    },
    Definition {
        name: app_versions::VERSION,
        description: "The version of its next commit, which is skipped if the table has it",
        default: "",
        check: app_versions::check_version,
    },
    Definition {
        name: "application_name",
        description: "The client's name for itself",
        default: "",
        check: |name| Ok(name.into()),
    },
    Definition {
        name: "client_encoding",
        description: "The encoding of text",
        default: "UTF8",
        check: encoding,
    },
    Definition {
        name: "client_min_messages",
        description: "The least level of the notices that the client gets",
        default: "notice",
        check: |level| {
            one_of(level, &["debug", "log", "notice", "warning", "error"])
                .ok_or("debug, log, notice, warning or error")
        },
    },
    Definition {
        name: "DateStyle",
        description: "The format of dates",
        default: "ISO, MDY",
        check: iso_style,
    },
    // Any value above zero asks for the shortest text that reads back exactly.
    Definition {
        name: "extra_float_digits",
        description: "The digits of floating-point numbers as text",
        default: "1",
        check: |digits| one_of(digits, &["1", "2", "3"]).ok_or("1, 2 or 3"),
    },
    // Trino's default is 10, because it plans each step on its own.
    Definition {
        name: "max_recursion_depth",
        description: "How many steps WITH RECURSIVE may take",
        default: "100000",
        check: |depth| {
            depth
                .trim()
                .parse::<std::num::NonZeroU32>()
                .map(|depth| depth.to_string())
                .map_err(|_| "a positive integer")
        },
    },
    Definition {
        name: "standard_conforming_strings",
        description: "Whether a backslash in a string stands for itself",
        default: "on",
        check: |value| {
            one_of(value, &["on", "true"])
                .map(|_| "on".into())
                .ok_or("on")
        },
    },
    Definition {
        name: "statement_timeout",
        description: "How long a statement may run, where 0 is no limit",
        default: "0",
        check: check_timeout,
    },
    Definition {
        name: "query_max_run_time",
        description: "How long a statement may take, its time in the queue included",
        default: "",
        check: check_duration,
    },
    Definition {
        name: "query_max_execution_time",
        description: "How long a statement may take once it has left the queue",
        default: "",
        check: check_duration,
    },
    Definition {
        name: "query_max_memory",
        description: "Memory for one statement",
        default: "",
        check: check_size,
    },
    Definition {
        name: "query_max_memory_per_node",
        description: "Memory for one statement; the lower of the two holds",
        default: "",
        check: check_size,
    },
    Definition {
        name: "spill_enabled",
        description: "Whether sorts, joins and aggregates go to disk when memory is short",
        default: "on",
        check: switch,
    },
    Definition {
        name: "transaction_isolation",
        description: "The isolation level of transactions",
        default: "repeatable read",
        check: postgres::isolation,
    },
];

fn one_of(value: &str, accepted: &[&str]) -> Option<String> {
    let value = value.trim().to_lowercase();
    accepted.contains(&value.as_str()).then_some(value)
}

fn switch(value: &str) -> Result<String, &'static str> {
    let on = one_of(value, &["on", "true"]).map(|_| "on".into());
    let off = || one_of(value, &["off", "false"]).map(|_| "off".into());
    on.or_else(off).ok_or("on, off, true or false")
}

/// As in Postgres, punctuation does not count, and `SQL_ASCII` asks for the server's own bytes.
fn encoding(name: &str) -> Result<String, &'static str> {
    let name: String = name.chars().filter(char::is_ascii_alphanumeric).collect();
    match name.to_lowercase().as_str() {
        "utf8" | "unicode" => Ok("UTF8".into()),
        "sqlascii" => Ok("SQL_ASCII".into()),
        _ => Err("UTF8"),
    }
}

/// Tools list Postgres's own schemas and `public` after the one that they mean.
fn first_schema(path: &str) -> Result<String, &'static str> {
    let names = path.split(',').map(|name| name.trim().trim_matches('"'));
    let names = Vec::from_iter(names.map(str::to_lowercase));
    let is_implied = |name: &&String| matches!(name.as_str(), "$user" | "pg_catalog" | "pg_temp");
    let mut own = names.iter().filter(|name| !is_implied(name));
    match own.next().or(names.last()) {
        Some(first) if !first.is_empty() && own.all(|it| it == first || it == "public") => {
            Ok(first.clone())
        }
        _ => Err("one schema"),
    }
}

/// The order of fields matters only to date formats that we do not read.
fn iso_style(style: &str) -> Result<String, &'static str> {
    let (format, order) = style.split_once(',').unwrap_or((style, "MDY"));
    let order = one_of(format, &["iso"]).and(one_of(order, &["mdy", "dmy", "ymd"]));
    order
        .map(|order| format!("ISO, {}", order.to_uppercase()))
        .ok_or("ISO")
}

#[derive(Clone)]
pub(crate) struct Variables {
    pub catalog: Option<String>,
    /// In the order of [`DEFINITIONS`].
    values: Vec<String>,
    /// Each catalog's, as `SET SESSION catalog.name` has left them.
    write_settings: BTreeMap<String, WriteSettings>,
    /// The mode of the open transaction.
    pub(super) transaction_is_read_only: Option<bool>,
}

enum Place<'a> {
    Own(usize),
    Fact(&'static Definition),
    Catalog(&'a str, &'static SessionProperty),
}

impl Variables {
    pub fn new(catalogs: &Catalogs, catalog: Option<&str>, schema: &str, rules: Rules) -> Self {
        let mut values: Vec<_> = DEFINITIONS.iter().map(|d| d.default.to_owned()).collect();
        values[SEARCH_PATH] = schema.to_owned();
        values[DISABLED_RULES] = rules.to_string();
        let settings = catalogs.iter();
        let settings = settings.map(|it| (it.name().to_owned(), it.write_settings().clone()));
        Self {
            catalog: catalog.map(Into::into),
            values,
            write_settings: settings.collect(),
            transaction_is_read_only: None,
        }
    }

    pub fn schema(&self) -> &str {
        &self.values[SEARCH_PATH]
    }

    pub fn time_zone(&self) -> &str {
        &self.values[TIME_ZONE]
    }

    pub fn rules(&self) -> Rules {
        // The value was checked when it was set.
        self.values[DISABLED_RULES].parse().unwrap_or_default()
    }

    pub fn is_read_only(&self) -> bool {
        self.values[READ_ONLY] == "on"
    }

    pub fn evolves_schemas(&self) -> bool {
        self.values[SCHEMA_EVOLUTION] == "on"
    }

    pub fn overwrites_dynamically(&self) -> bool {
        self.values[OVERWRITE_MODE] == "dynamic"
    }

    pub fn app_version(&self) -> Result<Option<AppVersion>> {
        AppVersion::of(&self.values[APP_ID], &self.values[APP_VERSION])
    }

    pub fn write_settings(&self, catalog: &str) -> Option<&WriteSettings> {
        self.write_settings.get(catalog)
    }

    pub fn max_recursion_depth(&self) -> u32 {
        let depth = self.get("max_recursion_depth").ok();
        depth
            .and_then(|(_, depth)| depth.parse().ok())
            .unwrap_or(u32::MAX)
    }

    pub fn use_schema(&mut self, catalog: &str, schema: &str) {
        self.catalog = Some(catalog.to_owned());
        self.values[SEARCH_PATH] = schema.to_owned();
    }

    /// The variable's proper name, and its value.
    pub fn get(&self, name: &str) -> Result<(&'static str, String)> {
        Ok(match self.place(name)? {
            Place::Own(index) => (DEFINITIONS[index].name, self.values[index].clone()),
            Place::Fact(fact) if fact.name == TRANSACTION_READ_ONLY => {
                let is_on = self.transaction_is_read_only.unwrap_or(self.is_read_only());
                (fact.name, if is_on { "on" } else { "off" }.to_owned())
            }
            Place::Fact(fact) => (fact.name, fact.default.to_owned()),
            Place::Catalog(catalog, property) => {
                let settings = self.write_settings(catalog);
                let value = settings.and_then(|settings| settings.session_value(property.name));
                (property.name, value.unwrap_or_default())
            }
        })
    }

    /// The name, value and description of each that belongs to no catalog.
    pub fn all(&self) -> impl Iterator<Item = (&'static str, String, &'static str)> {
        DEFINITIONS.iter().chain(FACTS).filter_map(|it| {
            let (name, value) = self.get(it.name).ok()?;
            Some((name, value, it.description))
        })
    }

    /// Whether it is a session property in Trino's sense, and not one that Postgres's drivers set.
    pub fn is_property(name: &str) -> bool {
        let mut names = FACTS.iter().map(|it| it.name).chain(postgres::SETTABLE);
        !names.any(|known| known.eq_ignore_ascii_case(name))
    }

    /// The columns of `SHOW SESSION`.
    pub fn listing(&self, initial: &Self) -> [(&'static str, Vec<String>); 5] {
        let own = DEFINITIONS.iter().map(|it| {
            let is_integer = it.default.parse::<i32>().is_ok();
            let type_name = if is_integer { "integer" } else { "varchar" };
            (it.name.to_lowercase(), type_name, it.description)
        });
        let mut rows: Vec<_> = own.collect();
        rows.sort();
        for catalog in self.write_settings.keys() {
            let properties = WriteSettings::SESSION_PROPERTIES.iter();
            rows.extend(properties.map(|it| {
                (
                    format!("{catalog}.{}", it.name),
                    it.type_name,
                    it.description,
                )
            }));
        }
        let values = |variables: &Self| {
            let value = |name| variables.get(name).map(|it| it.1).unwrap_or_default();
            rows.iter().map(|row| value(&row.0)).collect()
        };
        [
            ("Name", rows.iter().map(|row| row.0.clone()).collect()),
            ("Value", values(self)),
            ("Default", values(initial)),
            ("Type", rows.iter().map(|row| row.1.into()).collect()),
            ("Description", rows.iter().map(|row| row.2.into()).collect()),
        ]
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        match self.place(name)? {
            Place::Own(index) => self.values[index] = DEFINITIONS[index].checked(value)?,
            Place::Fact(fact) if fact.default.eq_ignore_ascii_case(value) => {}
            Place::Fact(fact) => drop(fact.checked(value)?),
            Place::Catalog(catalog, property) => {
                if let Some(settings) = self.write_settings.get_mut(catalog) {
                    settings.set_session_value(property.name, value)?;
                }
            }
        }
        Ok(())
    }

    pub fn reset(&mut self, name: &str, initial: &Self) -> Result<()> {
        match self.place(name)? {
            Place::Own(index) => self.values[index].clone_from(&initial.values[index]),
            Place::Fact(_) => {}
            Place::Catalog(..) => self.set(name, &initial.get(name)?.1)?,
        }
        Ok(())
    }

    fn place<'a>(&self, name: &'a str) -> Result<Place<'a>> {
        let name = app_variable(name).unwrap_or(name);
        let place = match name.rsplit_once('.') {
            None => {
                let is_it = |known: &Definition| known.name.eq_ignore_ascii_case(name);
                let own = DEFINITIONS.iter().position(is_it).map(Place::Own);
                own.or_else(|| FACTS.iter().find(|known| is_it(known)).map(Place::Fact))
            }
            Some((catalog, _)) if !self.write_settings.contains_key(catalog) => None,
            Some((catalog, name)) => {
                let mut properties = WriteSettings::SESSION_PROPERTIES.iter();
                let property = properties.find(|known| known.name.eq_ignore_ascii_case(name));
                property.map(|property| Place::Catalog(catalog, property))
            }
        };
        place.ok_or_else(|| {
            error!(
                InvalidSessionProperty,
                "Session property '{name}' does not exist"
            )
        })
    }
}
