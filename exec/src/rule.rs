//! The rules and operators that can be turned off. Each changes only how fast a query runs.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;

macro_rules! rules {
    ($($variant:ident = $name:literal,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Rule {
            $($variant,)+
        }

        impl Rule {
            const ALL: &[Self] = &[$(Self::$variant,)+];

            /// What [`Rules::from_str`] takes, to complete "It must be ...".
            pub const ACCEPTED: &str = concat!("'all', or a list from: ", $($name, ", ",)+ "or empty");

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }
    };
}

rules! {
    OuterJoins = "outer_joins",
    JoinOrder = "join_order",
    BuildSide = "build_side",
    EagerAggregation = "eager_aggregation",
    EarlyProjection = "early_projection",
    SharedSubplans = "shared_subplans",
    HashJoin = "hash_join",
    RuntimeFilters = "runtime_filters",
    HashAggregate = "hash_aggregate",
    TopN = "top_n",
    Window = "window",
}

/// The rules that are on. As text, it is the list of those that are off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rules {
    disabled: u32,
}

impl Rules {
    pub fn is_enabled(&self, rule: Rule) -> bool {
        self.disabled & (1 << rule as u32) == 0
    }
}

impl FromStr for Rules {
    /// The name that is no rule's.
    type Err = String;

    fn from_str(disabled: &str) -> Result<Self, String> {
        let mut rules = Self::default();
        let names = disabled.split(',').map(str::trim);
        for name in names.filter(|name| !name.is_empty()) {
            let is = |known: &str| known.eq_ignore_ascii_case(name);
            let named = Rule::ALL.iter().filter(|rule| is("all") || is(rule.name()));
            match named.fold(0, |bits, rule| bits | (1 << *rule as u32)) {
                0 => return Err(name.to_owned()),
                bits => rules.disabled |= bits,
            }
        }
        Ok(rules)
    }
}

impl fmt::Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let disabled = Rule::ALL.iter().filter(|rule| !self.is_enabled(**rule));
        write!(f, "{}", disabled.map(|rule| rule.name()).format(","))
    }
}
