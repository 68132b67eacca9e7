//! The syntax of the SQL/JSON path language: `lax $.items[*] ? (@.price > 10).name`.

use std::cmp::Ordering;

use sandbar_common::{Error, Result, bail, error};

use crate::functions::json::tree::Number;

/// Bounds the depth of the tree, and so of the recursion over it.
const MAX_OPERANDS: usize = 200;

#[derive(Debug)]
pub(super) struct Path {
    pub is_lax: bool,
    pub root: Node,
    /// The names of the parameters that [`Node::Parameter`] refers to.
    pub parameters: Vec<String>,
}

#[derive(Debug)]
pub(super) enum Node {
    Input,
    Current,
    Last,
    Parameter(usize),
    Null,
    Boolean(bool),
    Number(Number),
    String(String),
    Steps(Box<Node>, Vec<Step>),
    Arithmetic(Box<Node>, char, Box<Node>),
}

#[derive(Debug)]
pub(super) enum Step {
    /// `None` is the wildcard.
    Member(Option<String>),
    Descendant(String),
    /// Indices and ranges; none for the wildcard.
    Elements(Vec<(Node, Option<Node>)>),
    Filter(Predicate),
    Numeric(Method),
    KeyValue,
    Size,
    Type,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Method {
    Plus,
    Minus,
    Abs,
    Ceiling,
    Floor,
    Double,
}

#[derive(Debug)]
pub(super) enum Predicate {
    And(Box<Predicate>, Box<Predicate>),
    Or(Box<Predicate>, Box<Predicate>),
    Not(Box<Predicate>),
    IsUnknown(Box<Predicate>),
    Exists(Node),
    StartsWith(Node, Node),
    /// True for any of the orderings.
    Compare(Node, &'static [Ordering], Node),
}

impl Path {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parser = Parser {
            text,
            rest: text,
            operands: 0,
            filters: 0,
            subscripts: 0,
            parameters: Vec::new(),
        };
        let is_lax = parser.keyword("lax");
        if !is_lax && !parser.keyword("strict") {
            return Err(parser.expected("'lax' or 'strict'"));
        }
        let root = parser.sum()?;
        if !parser.rest.trim_start().is_empty() {
            return Err(parser.expected("the end"));
        }
        Ok(Self {
            is_lax,
            root,
            parameters: parser.parameters,
        })
    }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    operands: usize,
    /// How many filters, and how many subscripts, are open here.
    filters: usize,
    subscripts: usize,
    parameters: Vec<String>,
}

impl<'a> Parser<'a> {
    fn expected(&self, what: &str) -> Error {
        let (text, rest) = (self.text, self.rest);
        error!(
            SyntaxError,
            "In the JSON path '{text}', expected {what} at '{rest}'"
        )
    }

    fn sign(&mut self, sign: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(sign);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn expect(&mut self, sign: &str) -> Result<()> {
        match self.sign(sign) {
            true => Ok(()),
            false => Err(self.expected(&format!("'{sign}'"))),
        }
    }

    fn take_while(&mut self, is_part: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self
            .rest
            .split_at(self.rest.find(|it| !is_part(it)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn word(&mut self) -> &'a str {
        self.take_while(|it| it.is_ascii_alphanumeric() || it == '_')
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        let before = self.rest;
        self.rest = before.trim_start();
        let is_there = self.word().eq_ignore_ascii_case(keyword);
        self.rest = if is_there { self.rest } else { before };
        is_there
    }

    fn count_operand(&mut self) -> Result<()> {
        self.operands += 1;
        if self.operands > MAX_OPERANDS {
            bail!(
                InvalidPath,
                "A JSON path may have up to {MAX_OPERANDS} operands"
            );
        }
        Ok(())
    }

    fn sum(&mut self) -> Result<Node> {
        self.operations(&["+", "-"], |parser| {
            parser.operations(&["*", "/", "%"], Self::signed)
        })
    }

    fn operations(
        &mut self,
        signs: &[&str],
        operand: fn(&mut Self) -> Result<Node>,
    ) -> Result<Node> {
        let mut node = operand(self)?;
        while let Some(sign) = signs
            .iter()
            .find(|sign| self.sign(sign))
            .and_then(|it| it.chars().next())
        {
            node = Node::Arithmetic(Box::new(node), sign, Box::new(operand(self)?));
        }
        Ok(node)
    }

    fn signed(&mut self) -> Result<Node> {
        self.count_operand()?;
        for (sign, method) in [("+", Method::Plus), ("-", Method::Minus)] {
            if self.sign(sign) {
                return Ok(Node::Steps(
                    Box::new(self.signed()?),
                    vec![Step::Numeric(method)],
                ));
            }
        }
        let primary = self.primary()?;
        let steps = std::iter::from_fn(|| self.step().transpose());
        Ok(Node::Steps(
            Box::new(primary),
            steps.collect::<Result<_>>()?,
        ))
    }

    fn primary(&mut self) -> Result<Node> {
        if self.sign("$") {
            let name = self.word();
            if name.is_empty() {
                return Ok(Node::Input);
            }
            self.parameters.push(name.to_owned());
            return Ok(Node::Parameter(self.parameters.len() - 1));
        }
        if self.sign("(") {
            let inner = self.sum()?;
            return self.expect(")").map(|()| inner);
        }
        if self.sign("\"") {
            return self.string().map(Node::String);
        }
        if self.sign("@") {
            let misplaced = || error!(InvalidPath, "In a JSON path, @ needs a filter around it");
            return (self.filters > 0)
                .then_some(Node::Current)
                .ok_or_else(misplaced);
        }
        if self.keyword("last") {
            let misplaced = || {
                error!(
                    InvalidPath,
                    "In a JSON path, last needs a subscript around it"
                )
            };
            return (self.subscripts > 0)
                .then_some(Node::Last)
                .ok_or_else(misplaced);
        }
        let words = [
            ("null", Node::Null),
            ("true", Node::Boolean(true)),
            ("false", Node::Boolean(false)),
        ];
        match words.into_iter().find(|(word, _)| self.keyword(word)) {
            Some((_, node)) => Ok(node),
            None => self
                .number()
                .map(Node::Number)
                .ok_or_else(|| self.expected("a value")),
        }
    }

    fn number(&mut self) -> Option<Number> {
        let start = self.rest.trim_start();
        self.rest = start;
        let mantissa = self.take_while(|it| it.is_ascii_digit() || it == '.');
        if let Some(exponent) = self.rest.strip_prefix(['e', 'E']) {
            self.rest = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
            self.take_while(|it| it.is_ascii_digit());
            return start[..start.len() - self.rest.len()]
                .parse()
                .ok()
                .map(Number::Double);
        }
        match mantissa.split_once('.') {
            Some((whole, fraction)) => Number::decimal(whole, fraction),
            None => mantissa.parse().ok().map(Number::narrowest),
        }
    }

    /// The rest of a string, in which a quote is doubled.
    fn string(&mut self) -> Result<String> {
        let mut string = String::new();
        loop {
            string.push_str(self.take_while(|it| it != '"'));
            self.expect("\"")?;
            match self.rest.strip_prefix('"') {
                Some(rest) => self.rest = rest,
                None => return Ok(string),
            }
            string.push('"');
        }
    }

    fn key(&mut self) -> Result<String> {
        if self.sign("\"") {
            return self.string();
        }
        self.rest = self.rest.trim_start();
        match self
            .rest
            .starts_with(|it: char| it.is_ascii_alphabetic() || it == '_')
        {
            true => Ok(self.word().to_owned()),
            false => Err(self.expected("a key")),
        }
    }

    fn step(&mut self) -> Result<Option<Step>> {
        Ok(Some(if self.sign("..") {
            Step::Descendant(self.key()?)
        } else if self.sign(".") {
            self.member()?
        } else if self.sign("[") {
            self.subscripts += 1;
            let mut subscripts = Vec::new();
            let mut has_more = !self.sign("*");
            while has_more {
                let from = self.sum()?;
                subscripts.push((from, self.keyword("to").then(|| self.sum()).transpose()?));
                has_more = self.sign(",");
            }
            self.subscripts -= 1;
            self.expect("]")?;
            Step::Elements(subscripts)
        } else if self.sign("?") {
            self.filters += 1;
            self.expect("(")?;
            let predicate = self.enclosed_predicate()?;
            self.filters -= 1;
            Step::Filter(predicate)
        } else {
            return Ok(None);
        }))
    }

    fn member(&mut self) -> Result<Step> {
        if self.sign("*") {
            return Ok(Step::Member(None));
        }
        let name = self.key()?;
        if !self.sign("(") {
            return Ok(Step::Member(Some(name)));
        }
        let method = match name.to_ascii_lowercase().as_str() {
            "abs" => Step::Numeric(Method::Abs),
            "ceiling" => Step::Numeric(Method::Ceiling),
            "floor" => Step::Numeric(Method::Floor),
            "double" => Step::Numeric(Method::Double),
            "keyvalue" => Step::KeyValue,
            "size" => Step::Size,
            "type" => Step::Type,
            "datetime" => bail!(NotSupported, "datetime() in a JSON path is not supported"),
            _ => return Err(self.expected("a method")),
        };
        self.expect(")").map(|()| method)
    }

    /// A predicate and its closing parenthesis.
    fn enclosed_predicate(&mut self) -> Result<Predicate> {
        let mut predicate = self.conjunction()?;
        while self.sign("||") {
            predicate = Predicate::Or(Box::new(predicate), Box::new(self.conjunction()?));
        }
        self.expect(")").map(|()| predicate)
    }

    fn conjunction(&mut self) -> Result<Predicate> {
        let mut predicate = self.condition()?;
        while self.sign("&&") {
            predicate = Predicate::And(Box::new(predicate), Box::new(self.condition()?));
        }
        Ok(predicate)
    }

    fn condition(&mut self) -> Result<Predicate> {
        use Ordering::*;
        self.count_operand()?;
        if self.sign("!") {
            return Ok(Predicate::Not(Box::new(self.condition()?)));
        }
        if self.keyword("exists") {
            self.expect("(")?;
            let path = self.sum()?;
            return self.expect(")").map(|()| Predicate::Exists(path));
        }
        // A parenthesis opens either a predicate or the first operand of one.
        let before = (self.rest, self.filters, self.subscripts);
        if self.sign("(")
            && let Ok(inner) = self.enclosed_predicate()
        {
            return Ok(match self.keyword("is") && self.keyword("unknown") {
                true => Predicate::IsUnknown(Box::new(inner)),
                false => inner,
            });
        }
        (self.rest, self.filters, self.subscripts) = before;
        let left = self.sum()?;
        if self.keyword("starts") && self.keyword("with") {
            return Ok(Predicate::StartsWith(left, self.primary()?));
        }
        if self.keyword("like_regex") {
            bail!(NotSupported, "like_regex in a JSON path is not supported");
        }
        let comparisons: [(_, &[_]); 7] = [
            ("==", &[Equal]),
            ("<>", &[Less, Greater]),
            ("!=", &[Less, Greater]),
            ("<=", &[Less, Equal]),
            (">=", &[Greater, Equal]),
            ("<", &[Less]),
            (">", &[Greater]),
        ];
        match comparisons.into_iter().find(|(sign, _)| self.sign(sign)) {
            Some((_, orderings)) => Ok(Predicate::Compare(left, orderings, self.sum()?)),
            None => Err(self.expected("a comparison")),
        }
    }
}
