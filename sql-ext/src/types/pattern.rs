//! The names of types as they are written, in casts and in the signatures of functions.

use sandbar_common::{Result, bail, error};

use super::pg;
use super::{MAX_DECIMAL_PRECISION, MAX_TIME_PRECISION, RowField, Type};

pub const MAX_CHAR_LENGTH: u32 = 65_536;
/// The length of a `varchar` that has no bound.
pub const UNBOUNDED: u32 = i32::MAX as u32;

/// A type, parts of which may be variables.
#[derive(Clone, Debug, PartialEq)]
pub enum Pattern {
    Exact(Type),
    /// Any type, which need not be that of another argument.
    Any,
    Variable(String),
    Sized(Family, Vec<Size>),
    Array(Box<Pattern>),
    Map(Box<Pattern>, Box<Pattern>),
    Row(Vec<(Option<String>, Pattern)>),
    /// A lambda's parameters, and then its result.
    Function(Vec<Pattern>),
}

/// The types that differ only in a length, precision or scale.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Decimal,
    Varchar,
    Char,
    Time,
    TimeTz,
    Timestamp,
    TimestampTz,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Size {
    Number(u32),
    Letter(String),
}

impl Family {
    /// The member with these sizes. Those left out have their defaults.
    pub fn member(self, sizes: &[u32]) -> Result<Type> {
        let first = sizes.first().copied();
        let digits = || match first.unwrap_or(3) {
            digits @ 0..=12 => Ok((digits as u8).min(MAX_TIME_PRECISION)),
            digits => Err(error!(
                InvalidFunctionArgument,
                "A precision of time must be in range [0, 12]: {digits}"
            )),
        };
        Ok(match self {
            Self::Decimal => {
                let most = u32::from(MAX_DECIMAL_PRECISION);
                let (precision, scale) =
                    (first.unwrap_or(most), sizes.get(1).copied().unwrap_or(0));
                if !(1..=most).contains(&precision) {
                    bail!(
                        InvalidFunctionArgument,
                        "DECIMAL precision must be in range [1, {most}]: {precision}"
                    );
                }
                if scale > precision {
                    bail!(
                        InvalidFunctionArgument,
                        "DECIMAL scale must be in range [0, precision ({precision})]: {scale}"
                    );
                }
                Type::Decimal(precision as u8, scale as u8)
            }
            Self::Varchar => Type::Varchar(first.filter(|length| *length < UNBOUNDED)),
            Self::Char => match first.unwrap_or(1) {
                length @ 0..=MAX_CHAR_LENGTH => Type::Char(length),
                length => bail!(
                    InvalidFunctionArgument,
                    "CHAR length must be in range [0, {MAX_CHAR_LENGTH}]: {length}"
                ),
            },
            Self::Time => Type::Time(digits()?),
            Self::TimeTz => Type::TimeTz(digits()?),
            Self::Timestamp => Type::Timestamp(digits()?),
            Self::TimestampTz => Type::TimestampTz(digits()?, None),
        })
    }
}

impl Type {
    /// Reads the name of a type. A zoned timestamp comes with a zone for each value.
    pub fn parse(text: &str) -> Result<Self> {
        let mut reader = Reader {
            rest: text,
            has_variables: false,
        };
        match reader.pattern().filter(|_| reader.rest.trim().is_empty()) {
            Some(pattern) => pattern.resolve(&|_| Self::Unknown, &|_| None),
            None => {
                let name = text.to_lowercase();
                let refused = [
                    "hyperloglog",
                    "digest",
                    "geometry",
                    "geography",
                    "bingtile",
                    "color",
                ];
                if refused.iter().any(|known| name.contains(known)) {
                    bail!(NotSupported, "Type {name} is not supported");
                }
                bail!(TypeMismatch, "Unknown type: {name}")
            }
        }
    }
}

impl Pattern {
    /// The type that this is, given the values of its variables and letters.
    pub fn resolve(
        &self,
        variable: &impl Fn(&str) -> Type,
        letter: &impl Fn(&str) -> Option<u32>,
    ) -> Result<Type> {
        let inner = |pattern: &Self| pattern.resolve(variable, letter);
        Ok(match self {
            Self::Exact(ty) => ty.clone(),
            Self::Any => Type::Unknown,
            Self::Variable(name) => variable(name),
            Self::Sized(family, sizes) => {
                let sizes = sizes.iter().map_while(|size| match size {
                    Size::Number(number) => Some(*number),
                    Size::Letter(name) => letter(name),
                });
                family.member(&sizes.collect::<Vec<_>>())?
            }
            Self::Array(element) => Type::array(inner(element)?),
            Self::Map(key, value) => Type::map(inner(key)?, inner(value)?),
            Self::Row(fields) => {
                let fields = fields.iter().map(|(name, pattern)| {
                    inner(pattern).map(|ty| RowField {
                        name: name.clone(),
                        ty,
                    })
                });
                Type::Row(fields.collect::<Result<_>>()?)
            }
            Self::Function(parts) => parts.last().map_or(Ok(Type::Unknown), inner)?,
        })
    }
}

/// Such as `(array(T), bigint...) -> T`.
#[derive(Debug)]
pub struct Signature {
    pub parameters: Vec<Pattern>,
    /// Whether the last parameter may repeat.
    pub is_variadic: bool,
    pub result: Pattern,
}

impl Signature {
    pub fn parse(text: &str) -> Option<Self> {
        let mut reader = Reader {
            rest: text,
            has_variables: true,
        };
        let mut is_variadic = false;
        let parameters = reader.list(|reader| {
            let parameter = reader.pattern();
            is_variadic = reader.take("...");
            parameter
        })?;
        let result = reader.take("->").then(|| reader.pattern())??;
        reader.rest.is_empty().then_some(Self {
            parameters,
            is_variadic,
            result,
        })
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    rest: &'a str,
    has_variables: bool,
}

impl<'a> Reader<'a> {
    fn take(&mut self, symbol: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(symbol);
        rest.map(|rest| self.rest = rest).is_some()
    }

    fn word(&mut self) -> Option<&'a str> {
        let rest = self.rest.trim_start();
        let end = rest.find(|c: char| !c.is_alphanumeric() && c != '_' && c != '$');
        let word;
        (word, self.rest) = rest.split_at(end.unwrap_or(rest.len()));
        Some(word).filter(|word| !word.is_empty())
    }

    fn words(&mut self, words: &str) -> bool {
        let mut ahead = *self;
        let is_next = |wanted: &str| {
            ahead
                .word()
                .is_some_and(|word| word.eq_ignore_ascii_case(wanted))
        };
        let is_found = words.split(' ').all(is_next);
        if is_found {
            *self = ahead;
        }
        is_found
    }

    /// Items between parentheses, or between the angle brackets of Hive's spelling.
    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let close = if self.take("(") {
            ")"
        } else {
            self.take("<").then_some(">")?
        };
        let mut items = Vec::new();
        while !self.take(close) {
            if !items.is_empty() && !self.take(",") {
                return None;
            }
            items.push(item(self)?);
        }
        Some(items)
    }

    fn sizes(&mut self, most: usize) -> Option<Vec<Size>> {
        if !self.rest.trim_start().starts_with('(') {
            return Some(Vec::new());
        }
        let sizes = self.list(|reader| {
            let word = reader.word()?;
            let letter = reader.has_variables.then(|| Size::Letter(word.to_owned()));
            word.parse().ok().map(Size::Number).or(letter)
        });
        sizes.filter(|sizes| sizes.len() <= most)
    }

    fn field(&mut self) -> Option<(Option<String>, Pattern)> {
        let mut ahead = *self;
        if let Some(pattern) = ahead.pattern()
            && ahead.rest.trim_start().starts_with([',', ')'])
        {
            *self = ahead;
            return Some((None, pattern));
        }
        let mut name = String::new();
        if self.take("\"") {
            loop {
                let (part, rest) = self.rest.split_once('"')?;
                name.push_str(part);
                self.rest = rest.strip_prefix('"').unwrap_or(rest);
                if !rest.starts_with('"') {
                    break;
                }
                name.push('"');
            }
        } else {
            name = self.word()?.to_lowercase();
        }
        Some((Some(name), self.pattern()?))
    }

    fn pattern(&mut self) -> Option<Pattern> {
        let mut pattern = self.unsuffixed()?;
        // A chain of suffixes nests without the parentheses that the parser counts.
        for _ in 0..8 {
            if !(self.words("array") || self.take("[") && self.take("]")) {
                break;
            }
            pattern = Pattern::Array(Box::new(pattern));
        }
        Some(pattern)
    }

    fn unsuffixed(&mut self) -> Option<Pattern> {
        use Type::*;
        // Postgres's clients write these before the names of its types.
        let _ = self.take("pg_catalog.") || self.take("information_schema.");
        if self.take("\"char\"") {
            return Some(Pattern::Exact(Type::VARCHAR));
        }
        let word = self.word()?;
        if self.has_variables && word.starts_with(char::is_uppercase) {
            return Some(Pattern::Variable(word.to_owned()));
        }
        let sized = |family, sizes| Some(Pattern::Sized(family, sizes));
        Some(Pattern::Exact(match word.to_ascii_lowercase().as_str() {
            "unknown" => Unknown,
            "boolean" | "bool" => Boolean,
            "tinyint" => TinyInt,
            "smallint" | "int2" => SmallInt,
            "integer" | "int" | "int4" => Integer,
            "bigint" | "int8" => BigInt,
            "real" | "float4" => Real,
            "double" | "float8" => {
                self.words("precision");
                Double
            }
            "float" => match self.sizes(1)?[..] {
                [Size::Number(1..=24)] => Real,
                [] | [Size::Number(25..=53)] => Double,
                _ => return None,
            },
            "text" | "string" | "name" | "bpchar" | "sql_identifier" | "character_data" => {
                Type::VARCHAR
            }
            "regprocedure" => Reg(pg::Reg::Proc),
            "int2vector" => Type::array(SmallInt),
            "oidvector" => Type::array(Reg(pg::Reg::Oid)),
            name if let Some(kind) = pg::Reg::named(name) => Reg(kind),
            "varbinary" | "bytea" => Varbinary,
            "json" | "jsonb" => Json,
            "uuid" => Uuid,
            "ipaddress" => IpAddress,
            "date" => Date,
            "interval" if self.words("year to month") => IntervalYearMonth,
            "interval" if self.words("day to second") => IntervalDaySecond,
            "timestamp_ntz" => Timestamp(MAX_TIME_PRECISION),
            "decimal" | "numeric" | "dec" => return sized(Family::Decimal, self.sizes(2)?),
            "varchar" => return sized(Family::Varchar, self.sizes(1)?),
            "char" | "character" => {
                let family = if self.words("varying") {
                    Family::Varchar
                } else {
                    Family::Char
                };
                return sized(family, self.sizes(1)?);
            }
            "timetz" => return sized(Family::TimeTz, self.sizes(1)?),
            "timestamptz" => return sized(Family::TimestampTz, self.sizes(1)?),
            name @ ("time" | "timestamp") => {
                let sizes = self.sizes(1)?;
                self.words("without time zone");
                return match (name, self.words("with time zone")) {
                    ("time", true) => sized(Family::TimeTz, sizes),
                    ("time", false) => sized(Family::Time, sizes),
                    (_, true) => sized(Family::TimestampTz, sizes),
                    _ => sized(Family::Timestamp, sizes),
                };
            }
            "array" => {
                let [element] = self.list(Self::pattern)?.try_into().ok()?;
                return Some(Pattern::Array(Box::new(element)));
            }
            "map" => {
                let [key, value] = self.list(Self::pattern)?.try_into().ok()?;
                return Some(Pattern::Map(Box::new(key), Box::new(value)));
            }
            "row" => {
                return self
                    .list(Self::field)
                    .filter(|fields| !fields.is_empty())
                    .map(Pattern::Row);
            }
            "any" if self.has_variables => return Some(Pattern::Any),
            "function" if self.has_variables => {
                return self.list(Self::pattern).map(Pattern::Function);
            }
            _ => return None,
        }))
    }
}
