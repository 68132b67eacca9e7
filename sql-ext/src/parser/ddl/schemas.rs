//! Statements about schemas.

use datafusion::sql::sqlparser::tokenizer::Token;
use sandbar_common::{Result, bail};

use crate::ddl::Ddl;
use crate::parser::Cursor;

impl Cursor<'_> {
    pub(super) fn create_schema(&mut self) -> Result<Ddl> {
        let if_not_exists = self.eat("if not exists");
        let name = self.schema_name()?;
        if self.eat("authorization") {
            bail!(
                NotSupported,
                "CREATE SCHEMA ... AUTHORIZATION is not supported"
            );
        }
        let mut locations = Vec::new();
        if self.eat("with") {
            locations = self.enclosed_list(Self::schema_location)?;
        } else if self.eat("location") {
            locations.push(self.string()?);
        }
        if locations.len() > 1 {
            bail!(
                InvalidSchemaProperty,
                "Schema property 'location' is given twice"
            );
        }
        Ok(Ddl::CreateSchema {
            name,
            if_not_exists,
            location: locations.pop(),
        })
    }

    fn schema_location(&mut self) -> Result<String> {
        let property = self.plain_name()?;
        if property != "location" {
            bail!(
                InvalidSchemaProperty,
                "Schema property '{property}' does not exist. The only one is 'location'"
            );
        }
        self.expect_token(&Token::Eq)?;
        self.string()
    }

    pub(super) fn drop_schema(&mut self) -> Result<Ddl> {
        let if_exists = self.eat("if exists");
        let name = self.schema_name()?;
        let cascade = !self.eat("restrict") && self.eat("cascade");
        Ok(Ddl::DropSchema {
            name,
            if_exists,
            cascade,
        })
    }

    pub(super) fn alter_schema(&mut self) -> Result<Ddl> {
        let name = self.schema_name()?;
        if !self.eat("rename to") {
            bail!(NotSupported, "ALTER SCHEMA supports only RENAME TO");
        }
        let to = self.plain_name()?;
        Ok(Ddl::RenameSchema { name, to })
    }
}
