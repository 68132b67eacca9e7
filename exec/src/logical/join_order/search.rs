//! Finds the cheapest bushy tree over a join graph: by dynamic programming over its connected sets,
//! after greedy joins have made a large graph small enough for that.
//!
//! A join's runtime filters thin out every scan beneath its probe side, so a tree's cost is not the
//! sum of its parts'. The probe side is costed again under the filters of each candidate.

use std::cmp::Reverse;
use std::rc::Rc;

use datafusion::common::{JoinType, Result, internal_datafusion_err};
use itertools::Itertools;

use super::graph::{Class, Graph};
use super::{Leaves, contains};
use crate::logical::estimate::cost::{self, Rows};
use crate::logical::estimate::thinned;

/// A tree over some of the leaves. Its figures are those under no filter from above.
pub(super) struct Tree {
    pub leaves: Leaves,
    pub rows: Rows,
    pub cost: f64,
    pub floor: f64,
    pub split: Option<Split>,
    /// For each class, the values that the tree has of it.
    values: Vec<Option<Values>>,
}

pub(super) struct Split {
    pub build: Rc<Tree>,
    pub probe: Rc<Tree>,
    link: Link,
}

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Keys,
    Condition,
    Nothing,
}

#[derive(Clone, Copy)]
struct Values {
    distinct: f64,
    domain: f64,
    /// Of the rows, those whose value is in the domain at all.
    share: f64,
}

impl Values {
    /// The share of the values of `other` that are among these.
    fn share_of(self, other: Self) -> f64 {
        (self.distinct / self.domain.max(other.domain)).min(1.0)
    }
}

/// A runtime filter: its class, and the share of rows that it keeps.
type Filter = (usize, f64);

pub(super) fn cheapest(graph: &Graph, chooses_build_side: bool) -> Result<Rc<Tree>> {
    let search = Search {
        graph,
        chooses_build_side,
    };
    let mut trees = (0..graph.leaves.len())
        .map(|leaf| search.leaf(leaf))
        .collect_vec();
    let limit = exhaustive_limit(trees.iter().map(|tree| tree.cost).sum());
    while trees.len() > 1 {
        if trees.len() <= limit {
            trees = search.exhaustively(&trees);
        }
        if trees.len() > 1 {
            search.join_best_pair(&mut trees)?;
        }
    }
    Ok(trees.remove(0))
}

/// The search takes about twice as long for each further tree, and must stay a small part of the
/// query, whose leaves cost `cost`.
fn exhaustive_limit(cost: f64) -> usize {
    match cost {
        ..1e6 => 6,
        ..2e8 => 8,
        ..5e9 => 10,
        _ => 12,
    }
}

struct Search<'a> {
    graph: &'a Graph,
    chooses_build_side: bool,
}

impl Search<'_> {
    fn leaf(&self, position: usize) -> Rc<Tree> {
        let (estimate, leaves) = (self.graph.leaves[position].node.estimate(), 1 << position);
        let values = self.graph.classes.iter().map(|class| {
            let mut all = class.members.iter().chain(&class.followers);
            let key = all.find(|member| member.leaf == leaves)?.key;
            Some(Values {
                distinct: key.distinct.min(estimate.rows),
                domain: key.domain,
                share: key.share,
            })
        });
        Rc::new(Tree {
            leaves,
            rows: Rows {
                count: estimate.rows,
                width: self.graph.width(leaves),
            },
            cost: estimate.cost,
            floor: self.graph.floors[position],
            split: None,
            values: values.collect(),
        })
    }

    /// The best tree for each of the largest sets of `trees` that need no cross join.
    fn exhaustively(&self, trees: &[Rc<Tree>]) -> Vec<Rc<Tree>> {
        let mut best: Vec<Option<Rc<Tree>>> = vec![None; 1 << trees.len()];
        for set in 1..best.len() {
            if set.is_power_of_two() {
                best[set] = Some(Rc::clone(&trees[set.trailing_zeros() as usize]));
                continue;
            }
            // Each way to split the set comes once: `rest` lacks its lowest member.
            let rest = set & (set - 1);
            let parts = std::iter::successors(Some(rest), |part| {
                Some((part - 1) & rest).filter(|p| *p != 0)
            });
            let pairs = parts.filter_map(|part| {
                let (a, b) = (best[set ^ part].as_ref()?, best[part].as_ref()?);
                let link = self.link(a, b).filter(|link| *link != Link::Nothing)?;
                Some((a, b, link))
            });
            let joined = self.join(pairs);
            best[set] = joined;
        }
        let mut covered = 0;
        let solved = best
            .into_iter()
            .enumerate()
            .filter_map(|(set, tree)| Some((set, tree?)));
        let largest_first = solved.sorted_by_key(|(set, _)| Reverse(set.count_ones()));
        let disjoint = largest_first.filter_map(|(set, tree)| {
            let is_new = set & covered == 0;
            covered |= if is_new { set } else { 0 };
            is_new.then_some(tree)
        });
        disjoint.collect()
    }

    /// Joins the two trees that give the fewest rows, and makes a cross join only if it must.
    fn join_best_pair(&self, trees: &mut Vec<Rc<Tree>>) -> Result<()> {
        let pairs = trees.iter().tuple_combinations::<(_, _)>();
        let pairs = pairs
            .filter_map(|(a, b)| Some((a, b, self.link(a, b)?)))
            .collect_vec();
        let has_links = pairs.iter().any(|(.., link)| *link != Link::Nothing);
        let pairs = pairs
            .into_iter()
            .filter(|(.., link)| !has_links || *link != Link::Nothing);
        let sized = pairs.map(|pair| (self.graph.rows(pair.0.leaves | pair.1.leaves), pair));
        let smallest = sized.min_by(|a, b| a.0.total_cmp(&b.0));
        let joined = self.join(smallest.map(|(_, pair)| pair).into_iter());
        let joined = joined.ok_or_else(|| internal_datafusion_err!("The joins have no order"))?;
        trees.retain(|tree| tree.leaves & joined.leaves == 0);
        trees.push(joined);
        Ok(())
    }

    /// `None` if the two cannot be joined.
    fn link(&self, a: &Tree, b: &Tree) -> Option<Link> {
        let (graph, a, b) = (self.graph, a.leaves, b.leaves);
        match (graph.pending(a), graph.pending(b)) {
            (Some(_), Some(_)) => None,
            (Some(attachment), None) | (None, Some(attachment)) => {
                let link = if attachment.join.keys.is_empty() {
                    Link::Condition
                } else {
                    Link::Keys
                };
                contains(a | b, attachment.requires).then_some(link)
            }
            (None, None) => {
                let is_shared = |class: &Class| class.equal & a != 0 && class.equal & b != 0;
                let mut conditions = graph.conditions.iter();
                Some(
                    if graph.classes.iter().any(is_shared)
                        || conditions.clone().any(|c| c.is_key(a, b) || c.is_key(b, a))
                    {
                        Link::Keys
                    } else if conditions.any(|condition| condition.spans(a, b)) {
                        Link::Condition
                    } else {
                        Link::Nothing
                    },
                )
            }
        }
    }

    /// The cheapest join of one of `pairs`, which all cover the same leaves.
    fn join<'t>(
        &self,
        pairs: impl Iterator<Item = (&'t Rc<Tree>, &'t Rc<Tree>, Link)>,
    ) -> Option<Rc<Tree>> {
        let mut pairs = pairs.peekable();
        let leaves = pairs.peek().map(|(a, b, _)| a.leaves | b.leaves)?;
        let rows = Rows {
            count: self.graph.rows(leaves),
            width: self.graph.width(leaves),
        };
        let (mut best, mut filters): (Option<(f64, Split)>, _) = (None, Vec::new());
        for (a, b, link) in pairs {
            let (small, large) = if a.rows.count <= b.rows.count {
                (a, b)
            } else {
                (b, a)
            };
            for (build, probe) in [(small, large), (large, small)] {
                let is_beaten = |cost: f64| best.as_ref().is_some_and(|(least, _)| *least <= cost);
                let at_least = build.cost
                    + probe.floor
                    + cost::hash_join(build.rows, 0.0, rows)
                        .min(cost::loop_join(build.rows, 0.0, rows));
                if !self.may_build(build, probe) || is_beaten(at_least) {
                    continue;
                }
                let (build, probe) = (Rc::clone(build), Rc::clone(probe));
                let split = Split { build, probe, link };
                let cost = self.cost_of_join(&split, rows, &mut filters);
                if !is_beaten(cost) {
                    best = Some((cost, split));
                }
            }
        }
        let (cost, split) = best?;
        Some(Rc::new(Tree {
            leaves,
            rows,
            cost,
            floor: split.build.floor + split.probe.floor,
            values: self.values_of_join(&split, rows.count),
            split: Some(split),
        }))
    }

    fn may_build(&self, build: &Tree, probe: &Tree) -> bool {
        let is_not_in = |tree: &Tree| {
            self.graph
                .pending(tree.leaves)
                .is_some_and(|a| a.join.is_null_aware)
        };
        if is_not_in(build) || is_not_in(probe) {
            return is_not_in(build);
        }
        self.chooses_build_side || build.leaves.trailing_zeros() < probe.leaves.trailing_zeros()
    }

    /// Whether the join compares columns of `class`, and drops the rows of `to` that have no match
    /// in `from`.
    fn restricts(&self, class: &Class, from: &Tree, to: &Tree) -> bool {
        let (from, to) = (from.leaves, to.leaves);
        match (self.graph.pending(from), self.graph.pending(to)) {
            (Some(attachment), _) | (_, Some(attachment)) if attachment.join.nulls_are_equal => {
                false
            }
            (Some(attachment), _) => {
                matches!(attachment.join.kind, JoinType::Inner | JoinType::LeftSemi)
                    && class.following & from != 0
            }
            (_, Some(attachment)) => {
                attachment.join.kind != JoinType::Full
                    && !attachment.join.is_null_aware
                    && class.following & to != 0
            }
            _ => class.equal & from != 0 && class.equal & to != 0,
        }
    }

    /// The share of a tree's rows that the filters keep.
    fn kept(&self, tree: &Tree, filters: &[Filter]) -> f64 {
        let reaching = filters
            .iter()
            .filter(|(class, _)| self.reaches(*class, tree));
        reaching.map(|(_, share)| share).product()
    }

    fn reaches(&self, class: usize, tree: &Tree) -> bool {
        tree.values[class].is_some() && self.graph.classes[class].filterable & tree.leaves != 0
    }

    fn cost(&self, tree: &Tree, filters: &mut Vec<Filter>) -> f64 {
        let kept = self.kept(tree, filters);
        match &tree.split {
            _ if kept >= 1.0 => tree.cost,
            None => {
                let tested = tree.rows.count;
                tree.floor + (tree.cost - tree.floor) * kept + cost::runtime_filter(tested)
            }
            Some(split) => {
                let count = tree.rows.count * kept;
                self.cost_of_join(split, Rows { count, ..tree.rows }, filters)
            }
        }
    }

    fn cost_of_join(&self, split: &Split, output: Rows, filters: &mut Vec<Filter>) -> f64 {
        let Split { build, probe, link } = split;
        let built = Rows {
            count: build.rows.count * self.kept(build, filters),
            ..build.rows
        };
        let mut cost = self.cost(build, filters);
        // A filter that gets only to the build side comes to the other through this join's own.
        let relayed = filters
            .iter()
            .filter(|(c, _)| self.reaches(*c, build) && !self.reaches(*c, probe));
        let relayed: f64 = relayed.map(|(_, share)| share).product();
        let from_above = filters.len();
        for (at, class) in self.graph.classes.iter().enumerate() {
            if let (Some(mut values), Some(other)) = (build.values[at], probe.values[at])
                && self.restricts(class, build, probe)
            {
                values.distinct = thinned(values.distinct, build.rows.count, relayed);
                let share = values.share_of(other) * other.share;
                filters.extend((share < cost::USEFUL_FILTER).then_some((at, share)));
            }
        }
        cost += self.cost(probe, filters);
        let probed = probe.rows.count * self.kept(probe, filters);
        filters.truncate(from_above);
        cost + match link {
            Link::Keys => cost::hash_join(built, probed, output),
            Link::Condition | Link::Nothing => cost::loop_join(built, probed, output),
        }
    }

    fn values_of_join(&self, Split { build, probe, .. }: &Split, rows: f64) -> Vec<Option<Values>> {
        let classes = &self.graph.classes;
        let mut all: Vec<Option<Values>> = vec![None; classes.len()];
        for (side, other) in [(build, probe), (probe, build)] {
            let matched = |at: usize| match (other.values[at], side.values[at]) {
                (Some(theirs), Some(ours)) if self.restricts(&classes[at], other, side) => {
                    theirs.share_of(ours)
                }
                _ => 1.0,
            };
            let surviving = (0..classes.len())
                .map(matched)
                .product::<f64>()
                .min(rows / side.rows.count);
            for (at, joined) in all.iter_mut().enumerate() {
                let Some(mut values) =
                    side.values[at].filter(|_| classes[at].equal & side.leaves != 0)
                else {
                    continue;
                };
                // The join's own key loses whole values, and any other condition random rows.
                let by_key = matched(at);
                values.distinct = thinned(
                    (values.distinct * by_key).max(1.0),
                    side.rows.count * by_key,
                    surviving / by_key,
                );
                *joined = Some(Values {
                    distinct: joined
                        .map_or(rows, |other| other.distinct)
                        .min(values.distinct),
                    domain: joined.map_or(values.domain, |other| other.domain.min(values.domain)),
                    share: if joined.is_some() { 1.0 } else { values.share },
                });
            }
        }
        all
    }
}
