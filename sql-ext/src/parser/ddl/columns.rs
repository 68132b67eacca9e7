//! The definitions of columns, with their types and constraints.

use datafusion::arrow::datatypes::Field;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;
use sandbar_common::{Result, bail};

use crate::ddl::{Check, ColumnDefinition, storable};
use crate::parser::Cursor;
use crate::types::{MAX_TIME_PRECISION, RowField, Type};

/// Other readers of the table's schema recurse too.
const MAX_TYPE_DEPTH: usize = 32;

/// The words that go on with a type's name.
const TYPE_ENDINGS: [&str; 5] = [
    "precision",
    "with time zone",
    "without time zone",
    "year to month",
    "day to second",
];

/// Whose names for types a statement uses. They differ in `timestamp`, `float` and `decimal`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spelling {
    Trino,
    Spark,
}

/// The state of reading one type.
struct Nesting {
    spelling: Spelling,
    depth: usize,
    /// The second half of a `>>` is still to be used.
    has_spare_bracket: bool,
}

impl Cursor<'_> {
    /// The column's `CHECK` constraints are added to `checks`.
    pub(super) fn column_definition(
        &mut self,
        spelling: Spelling,
        checks: &mut Vec<Check>,
    ) -> Result<ColumnDefinition> {
        let mut column = ColumnDefinition {
            field: self.typed_column(spelling)?,
            comment: None,
            default: None,
            generated: None,
        };
        loop {
            if self.eat("not null") {
                column.field.set_nullable(false);
            } else if column.comment.is_none() && self.eat("comment") {
                column.comment = Some(self.spark_string()?);
            } else if column.default.is_none() && self.eat("default") {
                column.default = Some(self.stored_expression()?);
            } else if column.generated.is_none() && self.eat("generated") {
                if !self.eat("always as") || self.peek_word(0) == Some("identity") {
                    bail!(NotSupported, "Identity columns are not supported");
                }
                column.generated = Some(self.enclosed(Self::stored_expression)?);
                self.eat("stored");
            } else if let Some(check) = self.constraint()? {
                checks.push(check);
            } else if self.peek_word(0) == Some("references") {
                bail!(NotSupported, "FOREIGN KEY constraints are not supported");
            } else if !(column.field.is_nullable() && self.eat("null")) {
                return Ok(column);
            }
        }
    }

    /// `name type`
    pub(super) fn typed_column(&mut self, spelling: Spelling) -> Result<Field> {
        let name = self.top_level_column()?;
        let mut nesting = Nesting {
            spelling,
            depth: 0,
            has_spare_bracket: false,
        };
        let ty = self.column_type(&mut nesting)?;
        if nesting.has_spare_bracket {
            bail!(SyntaxError, "The type of column '{name}' has a > too many");
        }
        let data_type = storable(&ty, &name)?.arrow();
        Ok(Field::new(name, data_type, true))
    }

    pub(super) fn top_level_column(&mut self) -> Result<String> {
        let name = self.plain_name()?;
        if self.peek(0) == &Token::Period {
            bail!(
                NotSupported,
                "A field inside column '{name}' cannot be added, changed or dropped"
            );
        }
        Ok(name)
    }

    /// `[CONSTRAINT name] CHECK (condition)`, if a constraint is next.
    pub(super) fn constraint(&mut self) -> Result<Option<Check>> {
        let name = self.eat("constraint").then(|| self.plain_name());
        let name = name.transpose()?;
        // `unique integer` is a column.
        let opens = self.peek(1) == &Token::LParen;
        let is_alone = !matches!(self.peek(1), Token::Word(_)) || self.peek_word(1) == Some("not");
        let kind = match (self.peek_word(0), self.peek_word(1)) {
            (Some("check"), _) if opens => {
                self.expect("check")?;
                let condition = self.enclosed(Self::stored_expression)?;
                return Ok(Some(Check { name, condition }));
            }
            (Some("primary"), Some("key")) => "PRIMARY KEY",
            (Some("foreign"), Some("key")) => "FOREIGN KEY",
            (Some("unique"), _) if is_alone => "UNIQUE",
            _ if name.is_some() => return Err(self.expected("CHECK")),
            _ => return Ok(None),
        };
        bail!(
            NotSupported,
            "{kind} constraints are not supported: a Delta table cannot enforce them"
        )
    }

    fn column_type(&mut self, nesting: &mut Nesting) -> Result<Type> {
        if nesting.depth >= MAX_TYPE_DEPTH {
            bail!(
                QueryTextTooLarge,
                "A column's type can be nested {MAX_TYPE_DEPTH} deep"
            );
        }
        let Some(name) = self.peek_word(0).map(str::to_owned) else {
            return Err(self.expected("a type"));
        };
        self.parser.advance_token();
        let ty = match name.as_str() {
            "array" | "map" => {
                let parts = self.type_arguments(nesting, Self::column_type)?;
                match (name.as_str(), parts.as_slice()) {
                    ("array", [element]) => Type::array(element.clone()),
                    ("map", [key, value]) => Type::map(key.clone(), value.clone()),
                    _ => bail!(SyntaxError, "Expected array(type) or map(key type, type)"),
                }
            }
            "row" | "struct" => Type::Row(self.type_arguments(nesting, Self::row_field)?),
            _ => self.simple_type(name, nesting.spelling)?,
        };
        if !nesting.has_spare_bracket && self.parser.consume_token(&Token::LBracket) {
            return self
                .expect_token(&Token::RBracket)
                .map(|()| Type::array(ty));
        }
        Ok(ty)
    }

    fn row_field(&mut self, nesting: &mut Nesting) -> Result<RowField> {
        let name = Some(self.plain_name()?);
        let _ = self.parser.consume_token(&Token::Colon);
        let ty = self.column_type(nesting)?;
        if !nesting.has_spare_bracket && matches!(self.peek_word(0), Some("not" | "comment")) {
            bail!(
                NotSupported,
                "NOT NULL and COMMENT are not supported on a field inside a column"
            );
        }
        Ok(RowField { name, ty })
    }

    /// Items between parentheses or angle brackets.
    fn type_arguments<T>(
        &mut self,
        nesting: &mut Nesting,
        item: fn(&mut Self, &mut Nesting) -> Result<T>,
    ) -> Result<Vec<T>> {
        let is_angled = self.parser.consume_token(&Token::Lt);
        if !is_angled {
            self.expect_token(&Token::LParen)?;
        }
        nesting.depth += 1;
        let mut items = vec![item(self, nesting)?];
        while !nesting.has_spare_bracket && self.parser.consume_token(&Token::Comma) {
            items.push(item(self, nesting)?);
        }
        nesting.depth -= 1;
        if !is_angled {
            self.expect_token(&Token::RParen)?;
        } else if !std::mem::take(&mut nesting.has_spare_bracket) {
            nesting.has_spare_bracket = self.parser.consume_token(&Token::ShiftRight);
            if !nesting.has_spare_bracket {
                self.expect_token(&Token::Gt)?;
            }
        }
        Ok(items)
    }

    fn simple_type(&mut self, mut name: String, spelling: Spelling) -> Result<Type> {
        if self.eat("varying") {
            name += " varying";
        }
        let mut sizes = Vec::new();
        if self.peek(0) == &Token::LParen {
            sizes = self.enclosed_list(|cursor| cursor.delegate(Parser::parse_literal_uint))?;
        }
        let ending = TYPE_ENDINGS.into_iter().find(|words| self.eat(words));
        let is_spark = spelling == Spelling::Spark;
        Ok(match (name.as_str(), sizes.as_slice(), ending) {
            ("byte", [], None) => Type::TinyInt,
            ("short", [], None) => Type::SmallInt,
            ("long", [], None) => Type::BigInt,
            ("binary", [], None) => Type::Varbinary,
            ("timestamp_ltz", [], None) => Type::TimestampTz(MAX_TIME_PRECISION, None),
            ("timestamp", _, None) if is_spark => Type::TimestampTz(MAX_TIME_PRECISION, None),
            ("decimal" | "dec" | "numeric", [], None) if is_spark => Type::Decimal(10, 0),
            ("float", [], None) if is_spark => Type::Real,
            // Postgres counts the bits of the mantissa.
            ("float", [1..=24], None) => Type::Real,
            ("float", [] | [25..=53], None) => Type::Double,
            ("variant" | "void" | "serial" | "bigserial", ..) => {
                bail!(NotSupported, "A new column cannot have type {name}")
            }
            _ => {
                if !sizes.is_empty() {
                    name = format!("{name}({})", sizes.iter().join(","));
                }
                Type::parse(&[name.as_str()].into_iter().chain(ending).join(" "))?
            }
        })
    }
}
