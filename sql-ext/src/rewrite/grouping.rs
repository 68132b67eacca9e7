//! Writes out `GROUP BY` as plain keys or as one list of grouping sets.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, GroupByExpr, Select, SelectItem, Value,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use itertools::Itertools;
use sandbar_common::{Result, bail, error};

use crate::parser::MARK_QUOTE;
use crate::parser::limits::{MAX_GROUPING_KEYS, MAX_GROUPING_SETS};

pub(super) fn expand(select: &mut Select) -> Result<()> {
    let GroupByExpr::Expressions(elements, _) = &mut select.group_by else {
        return Ok(());
    };
    let is_grouped = !elements.is_empty() || select.having.is_some();
    let is_distinct = matches!(elements.first(), Some(Expr::Identifier(name)) if name.quote_style == Some(MARK_QUOTE));
    if is_distinct {
        elements.remove(0);
    }
    if elements.iter().any(|key| {
        matches!(
            key,
            Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_) | Expr::Tuple(_)
        )
    }) {
        let mut keys = Keys {
            items: &select.projection,
            known: Vec::new(),
        };
        let mut sets = vec![Vec::new()];
        for element in elements.drain(..) {
            let own = keys.sets_of(element)?;
            check_count(sets.len() * own.len())?;
            let pairs = sets.iter().cartesian_product(&own);
            sets = pairs
                .map(|(a, b): (&Vec<usize>, _)| {
                    a.iter().chain(b).copied().sorted().dedup().collect()
                })
                .collect();
        }
        if is_distinct {
            sets = sets.into_iter().unique().collect();
        }
        let sets = sets
            .into_iter()
            .map(|set| set.into_iter().map(|key| keys.known[key].clone()).collect());
        let mut sets: Vec<Vec<Expr>> = sets.collect();
        *elements = if sets.len() == 1 {
            sets.remove(0)
        } else {
            vec![Expr::GroupingSets(sets)]
        };
    }
    // DataFusion makes one group of all rows only when it sees an aggregate.
    if is_grouped && elements.is_empty() {
        let always = Parser::new(&GenericDialect)
            .try_with_sql("count(*) >= 0")
            .and_then(|mut parser| parser.parse_expr());
        let always = always.map_err(|problem| error!(Internal, "{problem}"))?;
        let both = |right, left| Expr::BinaryOp {
            left: Box::new(left),
            op: BinaryOperator::And,
            right: Box::new(right),
        };
        select.having = Some(select.having.take().into_iter().fold(always, both));
    }
    Ok(())
}

fn check_count(sets: usize) -> Result<()> {
    if sets > MAX_GROUPING_SETS {
        bail!(
            TooManyGroupingSets,
            "GROUP BY can have at most {MAX_GROUPING_SETS} grouping sets"
        );
    }
    Ok(())
}

/// Numbers the distinct keys.
struct Keys<'a> {
    items: &'a [SelectItem],
    known: Vec<Expr>,
}

impl Keys<'_> {
    fn sets_of(&mut self, element: Expr) -> Result<Vec<Vec<usize>>> {
        Ok(match element {
            Expr::GroupingSets(sets) => self.number_all(sets)?,
            Expr::Rollup(parts) => {
                check_count(parts.len() + 1)?;
                let parts = self.number_all(parts)?;
                (0..=parts.len())
                    .rev()
                    .map(|length| parts[..length].concat())
                    .collect()
            }
            Expr::Cube(parts) => {
                check_count(1 << parts.len().min(30))?;
                self.number_all(parts)?
                    .into_iter()
                    .powerset()
                    .map(|chosen| chosen.concat())
                    .collect()
            }
            Expr::Tuple(keys) => self.number_all(vec![keys])?,
            key => self.number_all(vec![vec![key]])?,
        })
    }

    fn number_all(&mut self, lists: Vec<Vec<Expr>>) -> Result<Vec<Vec<usize>>> {
        let mut number_each = |keys: Vec<Expr>| {
            keys.into_iter()
                .map(|key| self.number(key))
                .process_results(|keys| keys.unique().collect())
        };
        lists.into_iter().map(&mut number_each).collect()
    }

    fn number(&mut self, mut key: Expr) -> Result<usize> {
        if let Expr::Value(literal) = &key
            && let Value::Number(digits, _) = &literal.value
            && let Ok(position) = digits.parse::<usize>()
        {
            key = match self.items.get(..position) {
                Some([earlier @ .., SelectItem::ExprWithAlias { expr, .. }])
                    if earlier
                        .iter()
                        .all(|item| matches!(item, SelectItem::ExprWithAlias { .. })) =>
                {
                    if matches!(expr, Expr::Value(_)) {
                        Expr::Nested(Box::new(expr.clone()))
                    } else {
                        expr.clone()
                    }
                }
                _ => bail!(
                    InvalidColumnReference,
                    "GROUP BY position {position} is not in select list"
                ),
            };
        }
        if let Some(number) = self.known.iter().position(|known| *known == key) {
            return Ok(number);
        }
        if self.known.len() == MAX_GROUPING_KEYS {
            bail!(
                NotSupported,
                "Grouping sets can have at most {MAX_GROUPING_KEYS} different keys"
            );
        }
        self.known.push(key);
        Ok(self.known.len() - 1)
    }
}
