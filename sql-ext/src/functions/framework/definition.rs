//! The definitions of functions, from which calls, `SHOW FUNCTIONS` and the reference all come.

use std::collections::{BTreeMap, HashMap};

use datafusion::arrow::array::ArrayRef;
use datafusion::logical_expr::Expr;
use sandbar_common::{Result, bail};

use super::bound::Preimage;
use super::{Call, Site};
use crate::types::Type;
use crate::types::pattern::Signature;

type Kernel = Box<dyn Fn(&Call) -> Result<ArrayRef> + Send + Sync>;
type AtSite<T> = Box<dyn Fn(&Site) -> Result<T> + Send + Sync>;

#[derive(Default)]
pub struct Registry {
    pub functions: BTreeMap<&'static str, Function>,
    /// The headings of the reference, in order.
    pub topics: Vec<&'static str>,
    /// Names that Trino has and we do not, under the reason.
    pub refusals: Vec<(&'static str, Vec<&'static str>)>,
    aliases: HashMap<&'static str, &'static str>,
}

#[derive(Default)]
pub struct Function {
    pub name: &'static str,
    pub aliases: Vec<&'static str>,
    /// A topic and a line for each time that the name was defined.
    pub descriptions: Vec<(&'static str, &'static str)>,
    pub overloads: Vec<Overload>,
    pub is_volatile: bool,
    /// Whether it may use the session's [`Directory`](crate::pg::Directory).
    pub reads_catalog: bool,
    pub preimage: Option<fn(&Site) -> Option<Preimage>>,
    /// The descriptions whose overloads never raise an error.
    pub infallible: Vec<usize>,
    /// Signatures that could not be read. A test keeps this empty.
    pub malformed: Vec<String>,
}

pub struct Overload {
    /// Among the function's overloads.
    pub position: usize,
    pub text: String,
    pub signature: Signature,
    pub implementation: Implementation,
    pub returning: Option<AtSite<Type>>,
    /// The position of its line among the function's descriptions.
    pub description: usize,
}

pub enum Implementation {
    Scalar(Kernel),
    Rewrite(AtSite<Expr>),
    Aggregate(AtSite<Expr>),
    Window(AtSite<Expr>),
}

impl Registry {
    /// Starts a section of the reference.
    pub fn topic(&mut self, topic: &'static str) {
        self.topics.push(topic);
    }

    /// Starts a function, or more overloads of one. A name that starts with `$` is not listed.
    pub fn function(&mut self, name: &'static str, description: &'static str) -> &mut Function {
        let function = self.functions.entry(name).or_default();
        function.name = name;
        function
            .descriptions
            .push((self.topics.last().copied().unwrap_or_default(), description));
        function
    }

    /// Adds overloads to a function's last description.
    pub fn more_of(&mut self, name: &'static str) -> &mut Function {
        self.functions.entry(name).or_default()
    }

    /// A name that ends in `*` stands for all that start so.
    pub fn refuse(&mut self, reason: &'static str, names: &[&'static str]) {
        self.refusals.push((reason, names.to_vec()));
    }

    /// Ends the definitions.
    pub fn index(mut self) -> Self {
        for function in self.functions.values() {
            self.aliases
                .extend(function.aliases.iter().map(|alias| (*alias, function.name)));
        }
        self
    }

    pub fn get(&self, name: &str) -> Option<&Function> {
        self.functions
            .get(self.aliases.get(name).map_or(name, |own| own))
    }

    pub fn find(&self, name: &str) -> Result<&Function> {
        if let Some(function) = self.get(name) {
            return Ok(function);
        }
        let is_named = |refused: &&str| match refused.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => *refused == name,
        };
        if let Some((reason, _)) = self
            .refusals
            .iter()
            .find(|(_, names)| names.iter().any(is_named))
        {
            bail!(NotSupported, "Function '{name}' is refused. {reason}");
        }
        let known = self.functions.keys().chain(self.aliases.keys());
        let known = known.filter(|known| !known.starts_with('$'));
        let nearest = known
            .map(|known| (strsim::damerau_levenshtein(name, known), known))
            .min();
        match nearest.filter(|(edits, known)| *edits <= known.len().div_ceil(3)) {
            Some((_, known)) => bail!(
                FunctionNotFound,
                "Function '{name}' not registered. Did you mean '{known}'?"
            ),
            None => bail!(FunctionNotFound, "Function '{name}' not registered"),
        }
    }
}

/// A signature names Trino's types, as in `(array(T), varchar(x), bigint...) -> T`. A capital
/// stands for the common type of its arguments, and `K` and `E` for one that is compared for
/// equality. A small letter stands for a length, precision or scale.
impl Function {
    pub fn is_aggregate(&self) -> bool {
        self.overloads
            .iter()
            .any(|it| matches!(it.implementation, Implementation::Aggregate(_)))
    }

    pub fn is_window(&self) -> bool {
        self.overloads
            .iter()
            .any(|it| matches!(it.implementation, Implementation::Window(_)))
    }

    pub fn alias(&mut self, alias: &'static str) -> &mut Self {
        self.aliases.push(alias);
        self
    }

    /// Two calls with the same arguments may differ.
    pub fn volatile(&mut self) -> &mut Self {
        self.is_volatile = true;
        self
    }

    /// Lets a comparison of the result with a constant become a range of the last argument.
    pub fn preimage(&mut self, preimage: fn(&Site) -> Option<Preimage>) -> &mut Self {
        self.preimage = Some(preimage);
        self
    }

    /// No overload of this definition raises an error, so filters need not guard them.
    pub fn infallible(&mut self) -> &mut Self {
        self.infallible.push(self.descriptions.len() - 1);
        self
    }

    /// Computes a batch. The kernel gets arguments of just the types in the signature.
    pub fn scalar(
        &mut self,
        signature: &str,
        kernel: impl Fn(&Call) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> &mut Self {
        self.overload(signature, Implementation::Scalar(Box::new(kernel)))
    }

    /// Stands for another expression, such as a call of a DataFusion function that cannot fail.
    pub fn rewrite(
        &mut self,
        signature: &str,
        build: impl Fn(&Site) -> Result<Expr> + Send + Sync + 'static,
    ) -> &mut Self {
        self.overload(signature, Implementation::Rewrite(Box::new(build)))
    }

    /// Stands for an expression over [`Site::aggregate`].
    pub fn aggregate(
        &mut self,
        signature: &str,
        build: impl Fn(&Site) -> Result<Expr> + Send + Sync + 'static,
    ) -> &mut Self {
        self.overload(signature, Implementation::Aggregate(Box::new(build)))
    }

    /// Stands for an expression over [`Site::window`].
    pub fn window(
        &mut self,
        signature: &str,
        build: impl Fn(&Site) -> Result<Expr> + Send + Sync + 'static,
    ) -> &mut Self {
        self.overload(signature, Implementation::Window(Box::new(build)))
    }

    /// Gives the result type of the last overload, where its signature cannot. It may also refuse.
    pub fn returning(
        &mut self,
        returning: impl Fn(&Site) -> Result<Type> + Send + Sync + 'static,
    ) -> &mut Self {
        if let Some(overload) = self.overloads.last_mut() {
            overload.returning = Some(Box::new(returning));
        }
        self
    }

    fn overload(&mut self, text: &str, implementation: Implementation) -> &mut Self {
        match Signature::parse(text) {
            Some(signature) => self.overloads.push(Overload {
                position: self.overloads.len(),
                text: text.to_owned(),
                signature,
                implementation,
                returning: None,
                description: self.descriptions.len() - 1,
            }),
            None => self.malformed.push(text.to_owned()),
        }
        self
    }
}
