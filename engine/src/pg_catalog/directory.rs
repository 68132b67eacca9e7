//! Answers Postgres's functions and its casts to `regclass` and the like.

use sandbar_common::names::quote_identifier;
use sandbar_common::{Result, bail, error};
use sandbar_sql_ext::pg::{Directory, Fact, Object, Reg};
use tokio::runtime::Handle;

use super::PG_CATALOG;
use super::contents::{FUNCTIONS, Function, roles};
use super::database::{Database, Namespace, Relation, Relations};
use super::definition::Definition;
use super::oids::Range;
use crate::access::Privilege;
use crate::run::information_schema;
use crate::temporary;

/// A kernel cannot await. Its thread hands its other tasks to another one while it waits here.
fn wait<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = Handle::try_current().map_err(|cause| error!(Internal, "{cause}"))?;
    tokio::task::block_in_place(|| runtime.block_on(work))
}

impl Database {
    fn all_relations(&self) -> Result<&Relations> {
        self.relations
            .get()
            .map_or_else(|| wait(self.relations()), Ok)
    }

    fn all_namespaces(&self) -> Result<&[Namespace]> {
        match self.namespaces.get() {
            Some(namespaces) => Ok(namespaces),
            None => wait(self.namespaces()),
        }
    }

    /// The relation that a name without a schema means.
    fn on_path(&self, table: &str) -> Result<Option<&Relation>> {
        let relations = self.all_relations()?;
        let mut path = [temporary::NAME, self.variables.schema(), PG_CATALOG].into_iter();
        Ok(path.find_map(|schema| relations.by_name(schema, table)))
    }

    fn relation_fact(&self, fact: Fact, relation: &Relation) -> Option<String> {
        match fact {
            Fact::Comment => self.details(relation)?.comment.clone(),
            Fact::ColumnComment(0) => self.relation_fact(Fact::Comment, relation),
            Fact::ColumnComment(position) => {
                let details = self.details(relation)?;
                let column = details.columns.iter().find(|it| it.position == position)?;
                column.comment().map(Into::into)
            }
            Fact::Definition => Some(self.entry(relation).view.as_ref()?.sql.clone()),
            Fact::Bytes => self.size(relation).map(|size| size.to_string()),
            Fact::Arguments | Fact::Result => None,
        }
    }

    /// Whether no rule keeps the user from using the privilege on this column.
    pub(super) fn reads(&self, relation: &Relation, column: &str, privilege: &str) -> bool {
        privilege != "select" || !self.rights.grant(&relation.name).denies(column)
    }

    pub(super) fn may(&self, relation: &Relation, privilege: &str) -> Result<bool> {
        let wanted = match privilege {
            "select" => Privilege::Select,
            "insert" => Privilege::Insert,
            "update" => Privilege::Update,
            "delete" | "truncate" => Privilege::Delete,
            "maintain" => Privilege::Ownership,
            "references" | "rule" | "trigger" | "usage" => return Ok(false),
            _ => return unknown_privilege(privilege),
        };
        Ok(match relation.is_own() {
            true => privilege == "select",
            false => self.rights.has(&relation.name, wanted),
        })
    }
}

fn unknown_privilege<T>(privilege: &str) -> Result<T> {
    bail!(InvalidFunctionArgument, "Unknown privilege: {privilege}")
}

fn function(oid: i64) -> Option<&'static Function> {
    FUNCTIONS.iter().find(|it| it.oid == oid)
}

impl Directory for Database {
    fn oid(&self, kind: Reg, written: &[String]) -> Result<Option<i64>> {
        let lower = Vec::from_iter(written.iter().map(|part| part.to_lowercase()));
        let parts = Vec::from_iter(lower.iter().map(String::as_str));
        let relation = |schema, table| -> Result<_> {
            Ok(self
                .all_relations()?
                .by_name(schema, table)
                .map(|it| it.oid))
        };
        Ok(match (kind, &parts[..]) {
            (Reg::Class, [table]) => self.on_path(table)?.map(|it| it.oid),
            (Reg::Class, [PG_CATALOG, table]) => {
                Definition::find(PG_CATALOG, table).map(|it| it.oid)
            }
            (Reg::Class, [schema, table]) => relation(schema, table)?,
            (Reg::Class, [catalog, schema, table]) if *catalog == self.name() => {
                relation(schema, table)?
            }
            (Reg::Namespace, [name]) => {
                let mut namespaces = self.all_namespaces()?.iter();
                namespaces.find(|it| it.name == *name).map(|it| it.oid)
            }
            (Reg::Proc, [name] | [PG_CATALOG, name]) => FUNCTIONS
                .iter()
                .find(|it| it.name == *name)
                .map(|it| it.oid),
            (Reg::Role, [_]) => {
                let mut roles = roles(self).into_iter();
                roles.find(|(_, name)| *name == written[0]).map(|it| it.0)
            }
            _ => None,
        })
    }

    fn name(&self, kind: Reg, oid: i64) -> Result<Option<String>> {
        let name = match kind {
            Reg::Class => {
                let Some(Relation { name, .. }) = self.all_relations()?.by_oid(oid) else {
                    return Ok(None);
                };
                if self.is_visible(oid)? != Some(true) {
                    let parts = [&name.schema, &name.table].map(|it| quote_identifier(it));
                    return Ok(Some(parts.join(".")));
                }
                Some(name.table.as_str())
            }
            Reg::Namespace => {
                let mut namespaces = self.all_namespaces()?.iter();
                namespaces
                    .find(|it| it.oid == oid)
                    .map(|it| it.name.as_str())
            }
            Reg::Proc => function(oid).map(|it| it.name.as_str()),
            Reg::Role => roles(self)
                .into_iter()
                .find(|it| it.0 == oid)
                .map(|it| it.1),
            Reg::Oid | Reg::Type => None,
        };
        Ok(name.map(quote_identifier))
    }

    fn is_visible(&self, oid: i64) -> Result<Option<bool>> {
        let Some(relation) = self.all_relations()?.by_oid(oid) else {
            return Ok(None);
        };
        let found = self.on_path(&relation.name.table)?;
        Ok(Some(found.is_some_and(|it| it.oid == oid)))
    }

    fn prepare(&self, fact: Fact, oids: &[i64]) -> Result<()> {
        let is_unread =
            |oid: &i64| Range::Constraint.contains(*oid) && self.constraint(*oid).is_none();
        // The OID of a constraint does not lead to its table.
        if fact == Fact::Definition && oids.iter().any(is_unread) {
            let all = Vec::from_iter(&self.all_relations()?.all);
            wait(self.read_details(&all))?;
        }
        if !oids.iter().any(|oid| Range::Relation.contains(*oid)) {
            return Ok(());
        }
        let all = self.all_relations()?;
        let relations = Vec::from_iter(oids.iter().filter_map(|oid| all.by_oid(*oid)));
        match fact {
            Fact::Comment | Fact::ColumnComment(_) => wait(self.read_details(&relations)),
            Fact::Definition => wait(self.read_entries(&relations)),
            Fact::Bytes => wait(self.read_sizes(&relations)),
            Fact::Arguments | Fact::Result => Ok(()),
        }
    }

    fn fact(&self, fact: Fact, oid: i64) -> Result<Option<String>> {
        Ok(match fact {
            _ if Range::Relation.contains(oid) => {
                let relation = self.all_relations()?.by_oid(oid);
                relation.and_then(|relation| self.relation_fact(fact, relation))
            }
            Fact::Definition => self.constraint(oid).map(|sql| format!("CHECK ({sql})")),
            Fact::Comment => function(oid).map(|it| it.description.into()),
            Fact::Arguments => function(oid).map(|it| it.arguments.into()),
            Fact::Result => function(oid).map(|it| it.result.into()),
            Fact::ColumnComment(_) | Fact::Bytes => None,
        })
    }

    fn has_privilege(&self, object: Object, privilege: &str) -> Result<Option<bool>> {
        let table = match object {
            Object::Database(name) => {
                let exists = self.catalogs().iter().any(|it| it == name);
                return Ok(match privilege {
                    "connect" | "temp" | "temporary" => exists.then_some(true),
                    // Under rules, that depends on the name of the new schema.
                    "create" => (exists && !self.rights.are_limited()).then_some(true),
                    _ => return unknown_privilege(privilege),
                });
            }
            Object::Schema(oid) => {
                let namespace = self.all_namespaces()?.iter().find(|it| it.oid == oid);
                let owns = |it: &Namespace| {
                    ![PG_CATALOG, information_schema::NAME].contains(&it.name.as_str())
                        && self.rights.owns_schema(self.name(), &it.name)
                };
                return match privilege {
                    "usage" => Ok(namespace.map(|_| true)),
                    "create" => Ok(namespace.map(owns)),
                    _ => unknown_privilege(privilege),
                };
            }
            Object::Table(oid) | Object::Column(oid, _) | Object::ColumnAt(oid, _) => oid,
        };
        let Some(relation) = self.all_relations()?.by_oid(table) else {
            return Ok(None);
        };
        let may = self.may(relation, privilege)?;
        if matches!(object, Object::Table(_)) {
            return Ok(Some(may));
        }
        if self.details(relation).is_none() {
            wait(self.read_details(&[relation]))?;
        }
        let details = self.details(relation).unwrap_or_default();
        let column = details.columns.iter().find(|it| match object {
            Object::Column(_, name) => it.described.name == name.to_lowercase(),
            _ => matches!(object, Object::ColumnAt(_, position) if position == it.position),
        });
        Ok(column.map(|column| may && self.reads(relation, &column.described.name, privilege)))
    }

    fn pid(&self) -> i32 {
        self.pid
    }

    fn setting(&self, name: &str) -> Result<String> {
        self.variables.get(name).map(|(_, value)| value)
    }

    fn set(&self, name: &str, value: &str) -> Result<String> {
        self.rights.ensure_property(name)?;
        let ended = || error!(UserCanceled, "The session has ended");
        let session = self.session.upgrade().ok_or_else(ended)?;
        session.update_variables(|variables, _| variables.set(name, value))?;
        Ok(session.variable(name).unwrap_or_default())
    }
}
