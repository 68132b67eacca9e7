//! Which statement it is, and the grammar of those that show or call something.

use std::sync::Arc;

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use sandbar_common::{Error, Result, bail, error};

use super::copy::only_statement;
use super::cursor::Cursor;
use crate::{LikePattern, Show, Statement, rewrite};

/// First words of statements that Trino, Spark or Postgres have and we do not.
const UNSUPPORTED_VERBS: &str = "alter cache comment create deny do drop grant listen load lock \
    notify refresh reorg revoke unload";

/// Words that go on to say which kind of statement it is, as in `CREATE OR REPLACE VIEW`.
const KINDS: &str = "or replace external unbounded temp temporary local materialized unique table \
    view function index database catalog schema role";

/// Statements of Spark's and Hive's, and what gives the same here.
const ELSEWHERE: [(&str, &str); 7] = [
    ("show databases", "SHOW SCHEMAS"),
    ("show views", "information_schema.views"),
    ("show partitions", "SELECT * FROM \"table$partitions\""),
    ("show tblproperties", "SELECT * FROM \"table$properties\""),
    ("show processlist", "system.runtime.queries"),
    ("create database", "CREATE SCHEMA"),
    ("drop database", "DROP SCHEMA"),
];

impl Cursor<'_> {
    /// A statement that runs to the end, and that has a use for all of the parameters.
    pub fn whole_statement(&mut self) -> Result<Statement> {
        let statement = self.statement()?;
        self.expect_end()?;
        if statement.parameter_count() != self.parameter_count {
            bail!(
                InvalidParameterUsage,
                "This statement cannot have parameters"
            );
        }
        Ok(statement)
    }

    fn statement(&mut self) -> Result<Statement> {
        if self.starts_query(0) {
            self.query().map(Statement::Query)
        } else if let Some((name, instead)) = ELSEWHERE.iter().find(|it| self.eat(it.0)) {
            let name = name.to_uppercase();
            bail!(NotSupported, "{name} is not supported. Use {instead}")
        } else if self.eat("explain") {
            self.explain()
        } else if self.eat("show all") {
            let sql = "SELECT name, setting, short_desc AS description FROM pg_catalog.pg_settings";
            only_statement(sql)?.ok_or_else(|| self.refusal())
        } else if self.eat("show") {
            self.show().map(Statement::Show)
        } else if self.eat("describe") || self.eat("desc") {
            self.describe().map(Statement::Show)
        } else if let Some(write) = self.write()? {
            Ok(Statement::Write(write))
        } else if let Some(maintenance) = self.maintenance()? {
            Ok(maintenance)
        } else if let Some(ddl) = self.ddl()? {
            Ok(match self.drops_on_commit {
                true => Statement::CreateUntilCommit(Arc::new(ddl)),
                false => Statement::Ddl(Arc::new(ddl)),
            })
        } else if self.eat("copy") {
            Ok(Statement::Postgres(Arc::new(self.copy()?)))
        } else if let Some(command) = self.cursor_command()? {
            Ok(Statement::Postgres(Arc::new(command)))
        } else if self.eat("call") {
            self.call()
        } else if self.eat("prepare") {
            self.prepare()
        } else if self.eat("execute") {
            self.execute()
        } else if self.eat("use") {
            self.schema_name().map(Statement::Use)
        } else {
            self.session_command()?.ok_or_else(|| self.refusal())
        }
    }

    fn refusal(&self) -> Error {
        let among = |words: &str, ahead| {
            self.peek_word(ahead)
                .filter(|word| words.split(' ').any(|known| known == *word))
        };
        let Some(verb) = among(UNSUPPORTED_VERBS, 0) else {
            return self.expected("a statement");
        };
        let kind = (1..5).map_while(|ahead| among(KINDS, ahead));
        let name = [verb].into_iter().chain(kind).collect::<Vec<_>>().join(" ");
        error!(NotSupported, "{} is not supported", name.to_uppercase())
    }

    fn explain(&mut self) -> Result<Statement> {
        let analyze = self.explain_options()?;
        let is_nested = matches!(self.peek_word(0), Some("explain" | "prepare"));
        match (!is_nested).then(|| self.statement()).transpose()? {
            Some(Statement::Query(query)) => Ok(Statement::Explain { query, analyze }),
            Some(Statement::Write(_)) if analyze => bail!(
                NotSupported,
                "EXPLAIN ANALYZE would change the table, and is supported only for queries"
            ),
            Some(Statement::Write(write)) => Ok(Statement::ExplainWrite(write)),
            _ => bail!(
                NotSupported,
                "EXPLAIN is supported only for queries and for statements that change rows"
            ),
        }
    }

    /// Whether they say `ANALYZE`. The only others that are taken name what we do anyway.
    fn explain_options(&mut self) -> Result<bool> {
        let refusal = || {
            error!(
                NotSupported,
                "EXPLAIN takes no option other than ANALYZE, TYPE DISTRIBUTED and FORMAT TEXT"
            )
        };
        let mut analyze = self.eat("analyze");
        if self.eat("verbose") {
            return Err(refusal());
        }
        if self.starts_query(1) || !self.parser.consume_token(&Token::LParen) {
            return Ok(analyze);
        }
        loop {
            if self.eat("analyze") {
                analyze = true;
            } else if !self.eat("type distributed") && !self.eat("format text") {
                return Err(refusal());
            }
            if !self.parser.consume_token(&Token::Comma) {
                return self.expect_token(&Token::RParen).map(|()| analyze);
            }
        }
    }

    fn show(&mut self) -> Result<Show> {
        Ok(if self.eat("catalogs") {
            Show::Catalogs { like: self.like()? }
        } else if self.eat("schemas") {
            let catalog = self.container(Self::identifier)?.map(|name| name.value);
            Show::Schemas {
                catalog,
                like: self.like()?,
            }
        } else if self.eat("tables") {
            let schema = self.container(Self::schema_name)?;
            Show::Tables {
                schema,
                like: self.like()?,
            }
        } else if self.eat("columns") {
            let table = self.container(Self::table_name)?;
            let table = table.ok_or_else(|| self.expected("FROM or IN"))?;
            Show::Columns {
                table,
                like: self.like()?,
            }
        } else if self.eat("create table") {
            Show::CreateTable(self.table_name()?)
        } else if self.eat("create view") {
            Show::CreateView(self.table_name()?)
        } else if self.eat("create schema") {
            Show::CreateSchema(self.schema_name()?)
        } else if self.eat("functions") {
            let (schema, like) = (self.container(Self::schema_name)?, self.like()?);
            // No schema has functions of its own, and no function has an empty name.
            let none = schema.map(|_| LikePattern::new("", None)).transpose()?;
            Show::Functions {
                like: none.or(like),
            }
        } else if self.eat("session") {
            Show::Session { like: self.like()? }
        } else if self.eat("stats") {
            self.expect("for")?;
            if self.peek(0) == &Token::LParen {
                bail!(
                    NotSupported,
                    "SHOW STATS is supported only for a table, not for a query"
                );
            }
            Show::Stats(self.table_name()?)
        } else if let Some(what @ ("create" | "grants" | "roles")) = self.peek_word(0) {
            let kind = self.peek_word(1).filter(|_| what == "create");
            let name = [what].into_iter().chain(kind).collect::<Vec<_>>().join(" ");
            bail!(
                NotSupported,
                "SHOW {} is not supported",
                name.to_uppercase()
            );
        } else {
            Show::Variable(self.variable_name()?)
        })
    }

    /// `[{FROM | IN} name]`
    fn container<T>(&mut self, name: fn(&mut Self) -> Result<T>) -> Result<Option<T>> {
        (self.eat("from") || self.eat("in"))
            .then(|| name(self))
            .transpose()
    }

    /// `[LIKE 'pattern' [ESCAPE 'character']]`
    fn like(&mut self) -> Result<Option<LikePattern>> {
        if !self.eat("like") {
            return Ok(None);
        }
        let pattern = self.string()?;
        let escape = self.eat("escape").then(|| self.string()).transpose()?;
        LikePattern::new(&pattern, escape.as_deref()).map(Some)
    }

    fn describe(&mut self) -> Result<Show> {
        // Unless a name follows, a word such as `history` is itself the name.
        if matches!(self.peek(1), Token::Word(_)) {
            if self.eat("history") {
                let table = self.table_name()?;
                let limit = self
                    .eat("limit")
                    .then(|| self.delegate(Parser::parse_literal_uint));
                let limit = limit
                    .transpose()?
                    .map(|rows| rows.min(i64::MAX as u64) as usize);
                return Ok(Show::History { table, limit });
            }
            if self.eat("input") {
                return Ok(Show::Input(self.identifier()?.value));
            }
            if self.eat("output") {
                return Ok(Show::Output(self.identifier()?.value));
            }
            if self.eat("detail") {
                return self.table_name().map(Show::Detail);
            }
            self.eat("table");
            let is_option = matches!(self.peek_word(0), Some("extended" | "formatted"));
            if is_option && matches!(self.peek(1), Token::Word(_)) {
                bail!(
                    NotSupported,
                    "DESCRIBE takes no option. Use DESCRIBE DETAIL or SHOW CREATE TABLE"
                );
            }
        }
        Ok(Show::Columns {
            table: self.table_name()?,
            like: None,
        })
    }

    fn call(&mut self) -> Result<Statement> {
        let name = self.table_name()?;
        self.expect_token(&Token::LParen)?;
        let arguments = self.delegate(Parser::parse_optional_args)?;
        Ok(Statement::Call {
            procedure: Arc::new(rewrite::procedure_call(name, arguments)?),
            parameter_count: self.parameter_count,
        })
    }
}
