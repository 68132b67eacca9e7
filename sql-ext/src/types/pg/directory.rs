//! The objects that OIDs stand for.

use std::any::Any;
use std::fmt::Debug;

use sandbar_common::Result;
use serde::{Deserialize, Serialize};

/// The type of an OID. All but the first are read and shown as the name of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Reg {
    Oid,
    Class,
    Namespace,
    Proc,
    Role,
    Type,
}

impl Reg {
    pub(crate) fn named(name: &str) -> Option<Self> {
        use Reg::*;
        let all = [Oid, Class, Namespace, Proc, Role, Type];
        all.into_iter().find(|it| it.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Oid => "oid",
            Self::Class => "regclass",
            Self::Namespace => "regnamespace",
            Self::Proc => "regproc",
            Self::Role => "regrole",
            Self::Type => "regtype",
        }
    }
}

/// What can be asked of an object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fact {
    Comment,
    /// That of the column at this position.
    ColumnComment(i64),
    /// The text of a view or a constraint.
    Definition,
    Bytes,
    Arguments,
    Result,
}

/// What a privilege is on.
#[derive(Clone, Copy, Debug)]
pub enum Object<'a> {
    Database(&'a str),
    Schema(i64),
    Table(i64),
    Column(i64, &'a str),
    ColumnAt(i64, i64),
}

/// The catalog and the settings, as one statement sees them. An object that the user may not see
/// does not exist, and what does not exist gives `None`.
pub trait Directory: Any + Debug + Send + Sync {
    /// `name` has the parts between the dots.
    fn oid(&self, kind: Reg, name: &[String]) -> Result<Option<i64>>;

    /// As SQL. A relation has its schema unless it can be named without.
    fn name(&self, kind: Reg, oid: i64) -> Result<Option<String>>;

    /// Whether a relation can be named without its schema.
    fn is_visible(&self, relation: i64) -> Result<Option<bool>>;

    /// Reads at once what [`Self::fact`] would read for these objects one by one.
    fn prepare(&self, fact: Fact, oids: &[i64]) -> Result<()>;

    fn fact(&self, fact: Fact, oid: i64) -> Result<Option<String>>;

    /// `privilege` is in lower case.
    fn has_privilege(&self, object: Object, privilege: &str) -> Result<Option<bool>>;

    /// The session's number.
    fn pid(&self) -> i32;

    fn setting(&self, name: &str) -> Result<String>;

    /// Gives the value as it is now shown.
    fn set(&self, name: &str, value: &str) -> Result<String>;
}
