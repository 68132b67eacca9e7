//! The properties of tables.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use sandbar_common::{Result, bail};

use crate::ddl::Property;
use crate::parser::Cursor;
use crate::{Constant, rewrite};

impl Cursor<'_> {
    /// Trino's `name = {value | DEFAULT}`.
    pub(super) fn named_property(&mut self) -> Result<Property> {
        let name = self.plain_name()?;
        self.expect_token(&Token::Eq)?;
        if self.eat("default") {
            return Ok(Property::Named(name, None));
        }
        let value = self.delegate(Parser::parse_expr)?;
        let value = rewrite::constants(vec![value])?.pop();
        if value.as_ref().is_some_and(Constant::has_parameters) {
            bail!(InvalidParameterUsage, "A property cannot be a parameter");
        }
        Ok(Property::Named(name, value))
    }

    /// Spark's `key [=] value`.
    pub(super) fn delta_property(&mut self) -> Result<Property> {
        let key = self.property_key()?;
        let _ = self.parser.consume_token(&Token::Eq);
        let sign = if self.parser.consume_token(&Token::Minus) {
            "-"
        } else {
            ""
        };
        let value = match self.peek(0).clone() {
            Token::Number(digits, _) => {
                self.parser.advance_token();
                format!("{sign}{digits}")
            }
            _ if !sign.is_empty() => return Err(self.expected("a number")),
            _ if self.eat("true") => true.to_string(),
            _ if self.eat("false") => false.to_string(),
            _ => self.spark_string()?,
        };
        Ok(Property::Delta(key, value))
    }

    /// A string, or names with periods between them. Either keeps its case.
    pub(super) fn property_key(&mut self) -> Result<String> {
        if !matches!(self.peek(0), Token::Word(_)) {
            return self.string();
        }
        let mut key = self.name_as_written()?;
        while self.parser.consume_token(&Token::Period) {
            key = key + "." + &self.name_as_written()?;
        }
        Ok(key)
    }

    /// Spark's strings may have double quotes.
    pub(super) fn spark_string(&mut self) -> Result<String> {
        match self.peek(0) {
            Token::Word(word) if word.quote_style == Some('"') => self.name_as_written(),
            _ => self.string(),
        }
    }

    fn name_as_written(&mut self) -> Result<String> {
        let name = self.identifier()?;
        Ok(self.spellings.of(&name).to_owned())
    }
}
