//! The grammar of transactions and session variables, in Trino's and Postgres's spellings.

use datafusion::sql::sqlparser::ast::{
    TransactionAccessMode, TransactionIsolationLevel, TransactionMode,
};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use sandbar_common::{Result, bail};

use super::cursor::Cursor;
use crate::Statement;

impl Cursor<'_> {
    /// `None`, with nothing consumed, if another kind of statement is next.
    pub fn session_command(&mut self) -> Result<Option<Statement>> {
        Ok(Some(
            if self.eat("start transaction") || self.transaction_verb("begin") {
                let is_read_only = self.transaction_modes()?;
                Statement::Begin { is_read_only }
            } else if self.transaction_verb("commit") || self.transaction_verb("end") {
                Statement::Commit
            } else if self.transaction_verb("rollback") || self.transaction_verb("abort") {
                if self.eat("to") {
                    bail!(NotSupported, "ROLLBACK TO SAVEPOINT is not supported");
                }
                Statement::Rollback
            } else if self.eat("set transaction") {
                let is_read_only = self.transaction_modes()?;
                Statement::SetTransaction { is_read_only }
            } else if self.eat("set session characteristics as transaction") {
                match self.transaction_modes()? {
                    Some(is_read_only) => Statement::Set {
                        name: "default_transaction_read_only".into(),
                        value: Some(is_read_only.to_string()),
                    },
                    None => Statement::SetTransaction { is_read_only: None },
                }
            } else if self.eat("set") {
                self.set()?
            } else if self.eat("reset") {
                self.eat("session");
                Statement::Reset(
                    (!self.eat("all"))
                        .then(|| self.variable_name())
                        .transpose()?,
                )
            } else if self.eat("deallocate") {
                self.eat("prepare");
                let name = (!self.eat("all")).then(|| self.identifier()).transpose()?;
                Statement::Deallocate(name.map(|name| match name.quote_style {
                    Some(_) => self.spellings.of(&name).to_owned(),
                    None => name.value,
                }))
            } else {
                return Ok(None);
            },
        ))
    }

    /// `verb [WORK | TRANSACTION]`
    fn transaction_verb(&mut self, verb: &str) -> bool {
        let is_next = self.eat(verb);
        if is_next && !self.eat("work") {
            self.eat("transaction");
        }
        is_next
    }

    /// Whether they say `READ ONLY` or `READ WRITE`. Our transactions read repeatably, which
    /// satisfies every level but the highest.
    fn transaction_modes(&mut self) -> Result<Option<bool>> {
        use TransactionIsolationLevel::{Serializable, Snapshot};
        let modes = self.delegate(Parser::parse_transaction_modes)?;
        for mode in &modes {
            if let TransactionMode::IsolationLevel(level @ (Serializable | Snapshot)) = mode {
                bail!(
                    NotSupported,
                    "Isolation level {level} is not supported. The highest is REPEATABLE READ"
                );
            }
        }
        Ok(modes.iter().rev().find_map(|mode| match mode {
            TransactionMode::AccessMode(mode) => Some(*mode == TransactionAccessMode::ReadOnly),
            TransactionMode::IsolationLevel(_) => None,
        }))
    }

    pub fn variable_name(&mut self) -> Result<String> {
        Ok(if self.eat("time zone") {
            "timezone".into()
        } else if self.eat("transaction isolation level") {
            "transaction_isolation".into()
        } else {
            self.name_parts()?.join(".")
        })
    }

    fn set(&mut self) -> Result<Statement> {
        self.eat("session");
        if let Some(what @ ("local" | "role" | "authorization" | "path")) = self.peek_word(0) {
            bail!(NotSupported, "SET {} is not supported", what.to_uppercase());
        }
        let name = if self.eat("time zone") {
            "timezone".into()
        } else if self.eat("names") {
            "client_encoding".into()
        } else {
            let name = self.variable_name()?;
            if !self.eat("to") && !self.parser.consume_token(&Token::Eq) {
                return Err(self.expected("= or TO"));
            }
            name
        };
        if self.eat("default") || (name == "timezone" && self.eat("local")) {
            return Ok(Statement::Set { name, value: None });
        }
        let mut values = vec![self.set_value()?];
        while self.parser.consume_token(&Token::Comma) {
            values.push(self.set_value()?);
        }
        Ok(Statement::Set {
            name,
            value: Some(values.join(", ")),
        })
    }

    /// A word, a number or a string, as text.
    fn set_value(&mut self) -> Result<String> {
        let sign = if self.parser.consume_token(&Token::Minus) {
            "-"
        } else {
            ""
        };
        match self.peek(0) {
            Token::Number(digits, _) => {
                let number = format!("{sign}{digits}");
                self.parser.advance_token();
                Ok(number)
            }
            _ if !sign.is_empty() => Err(self.expected("a number")),
            Token::Word(_) => {
                let word = self.identifier()?;
                Ok(self.spellings.of(&word).to_owned())
            }
            _ => self.string(),
        }
    }
}
