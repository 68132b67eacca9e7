//! A session's variables. Each accepts only the values that the server really honours.

use sandbar_common::{Result, bail, error};
use sandbar_exec::{Rule, Rules};
use sandbar_sql_ext::time::{self, UTC};

struct Definition {
    /// As Postgres spells it. Any case is accepted.
    name: &'static str,
    description: &'static str,
    default: &'static str,
    /// The value as `SHOW` will give it, or what the variable accepts.
    check: fn(&str) -> Result<String, &'static str>,
}

const SEARCH_PATH: usize = 0;
const TIME_ZONE: usize = 1;
const DISABLED_RULES: usize = 2;

static DEFINITIONS: [Definition; 12] = [
    Definition {
        name: "search_path",
        description: "The schema of a table that is named without one",
        default: "",
        check: one_schema,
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
        name: "disabled_rules",
        description: "The optimizer rules that are turned off",
        default: "",
        check: |names| {
            let rules = names.parse::<Rules>().map_err(|_| Rule::ACCEPTED)?;
            Ok(rules.to_string())
        },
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
    // The server sends no notices, so every level holds.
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
    // Trino's clients raise it before a recursive query. Ours has no limit, so it reaches any depth.
    Definition {
        name: "max_recursion_depth",
        description: "A depth that WITH RECURSIVE is sure to reach. It may go deeper",
        default: "10",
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
        check: |value| one_of(value, &["0"]).ok_or("0"),
    },
    Definition {
        name: "transaction_isolation",
        description: "The isolation level of transactions",
        default: "repeatable read",
        check: |level| one_of(level, &["repeatable read"]).ok_or("'repeatable read'"),
    },
];

fn one_of(value: &str, accepted: &[&str]) -> Option<String> {
    let value = value.trim().to_lowercase();
    accepted.contains(&value.as_str()).then_some(value)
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

fn one_schema(path: &str) -> Result<String, &'static str> {
    let name = path.trim().trim_matches('"');
    if name.is_empty() || name.contains(',') {
        return Err("one schema");
    }
    Ok(name.to_lowercase())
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
}

impl Variables {
    pub fn new(catalog: Option<&str>, schema: &str, rules: Rules) -> Self {
        let mut values: Vec<_> = DEFINITIONS.iter().map(|d| d.default.to_owned()).collect();
        values[SEARCH_PATH] = schema.to_owned();
        values[DISABLED_RULES] = rules.to_string();
        Self {
            catalog: catalog.map(Into::into),
            values,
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

    pub fn use_schema(&mut self, catalog: &str, schema: &str) {
        self.catalog = Some(catalog.to_owned());
        self.values[SEARCH_PATH] = schema.to_owned();
    }

    /// The variable's proper name, and its value.
    pub fn get(&self, name: &str) -> Result<(&'static str, &str)> {
        position(name).map(|index| (DEFINITIONS[index].name, self.values[index].as_str()))
    }

    /// The columns of `SHOW SESSION`.
    pub fn listing(&self, initial: &Self) -> [(&'static str, Vec<String>); 5] {
        let mut order: Vec<_> = (0..DEFINITIONS.len()).collect();
        order.sort_by_key(|index| DEFINITIONS[*index].name.to_lowercase());
        let column = |cell: &dyn Fn(usize) -> String| order.iter().copied().map(cell).collect();
        let is_integer = |index: usize| DEFINITIONS[index].default.parse::<i32>().is_ok();
        [
            (
                "Name",
                column(&|index| DEFINITIONS[index].name.to_lowercase()),
            ),
            ("Value", column(&|index| self.values[index].clone())),
            ("Default", column(&|index| initial.values[index].clone())),
            (
                "Type",
                column(&|index| {
                    if is_integer(index) {
                        "integer"
                    } else {
                        "varchar"
                    }
                    .into()
                }),
            ),
            (
                "Description",
                column(&|index| DEFINITIONS[index].description.into()),
            ),
        ]
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let index = position(name)?;
        let Definition { name, check, .. } = &DEFINITIONS[index];
        self.values[index] = check(value).map_err(|accepted| {
            error!(
                InvalidSessionProperty,
                "{name} cannot be '{value}'. It must be {accepted}"
            )
        })?;
        Ok(())
    }

    pub fn reset(&mut self, name: &str, initial: &Self) -> Result<()> {
        position(name).map(|index| self.values[index].clone_from(&initial.values[index]))
    }
}

fn position(name: &str) -> Result<usize> {
    match DEFINITIONS
        .iter()
        .position(|known| known.name.eq_ignore_ascii_case(name))
    {
        Some(index) => Ok(index),
        None => bail!(
            InvalidSessionProperty,
            "Session property '{name}' does not exist"
        ),
    }
}
