//! The rows and the width of any set of a join graph's leaves, whatever the order of their joins.

use datafusion::common::JoinType;
use datafusion::logical_expr::{BinaryExpr, Expr};
use foldhash::HashMap;
use itertools::Itertools;

use super::flatten::{Attachment, Condition, Flat, Leaf};
use super::{Leaves, contains, members};
use crate::logical::columns::{ColumnSet, Columns, Id};
use crate::logical::estimate::{Key, align, correlation, cost, floor};

/// An anti join is taken to keep at least this share, or nobody would have asked.
const LEAST_UNMATCHED: f64 = 0.1;
const MOST_ROWS: f64 = 1e30;

pub(super) struct Graph {
    pub leaves: Vec<Leaf>,
    pub classes: Vec<Class>,
    pub conditions: Vec<Condition>,
    /// For each leaf: see [`Self::floor`].
    pub floors: Vec<f64>,
    selectivities: Vec<f64>,
    /// What each leaf multiplies the rows of a set by.
    factors: Vec<f64>,
    /// For each leaf, the earlier ones with which it shares several classes.
    correlations: Vec<Vec<(Leaves, f64)>>,
    carried: Vec<Carried>,
}

/// Equal columns, and so the way of a runtime filter.
#[derive(Default)]
pub(super) struct Class {
    /// Those that are read above come first. Past the first join, only one need be carried.
    pub members: Vec<Member>,
    /// The attachments' keys that are compared with a member.
    pub followers: Vec<Member>,
    /// The leaves of the members, and of the followers.
    pub equal: Leaves,
    pub following: Leaves,
    /// The leaves of either whose scans a filter would reach.
    pub filterable: Leaves,
}

pub(super) struct Member {
    pub column: Id,
    pub leaf: Leaves,
    pub key: Key,
}

/// A column that joins pass on.
struct Carried {
    leaf: Leaves,
    /// The leaves that are joined by the time it is last read. `None` if it is read above.
    until: Option<Leaves>,
    width: f64,
}

impl Class {
    fn add(&mut self, member: Member, is_follower: bool, columns: &Columns) {
        if columns[member.column].facts.reaches_scan {
            self.filterable |= member.leaf;
        }
        if is_follower {
            self.following |= member.leaf;
            self.followers.push(member);
        } else {
            self.equal |= member.leaf;
            self.members.push(member);
        }
    }

    fn member_in(&self, leaf: usize) -> Option<&Member> {
        self.members.iter().find(|member| member.leaf == 1 << leaf)
    }

    fn selectivity(&self, leaves: Leaves) -> f64 {
        if (self.equal & leaves).count_ones() < 2 {
            return 1.0;
        }
        let (mut share, mut smallest) = (1.0, f64::INFINITY);
        for member in self
            .members
            .iter()
            .filter(|member| member.leaf & leaves != 0)
        {
            share *= member.key.share / member.key.domain;
            smallest = smallest.min(member.key.domain);
        }
        share * smallest
    }
}

impl Graph {
    pub fn new(flat: Flat, needed: &ColumnSet, columns: &Columns) -> Self {
        let mut classes = Vec::new();
        for ids in &flat.classes {
            let ids = ids
                .iter()
                .copied()
                .sorted_by_key(|id| !needed.contains(id))
                .collect_vec();
            let facts = ids.iter().map(|id| &columns[*id].facts).collect_vec();
            let mut class = Class::default();
            for (&column, key) in ids.iter().zip(align(&facts)) {
                let leaf = flat.leaves_of([column]);
                class.add(Member { column, leaf, key }, false, columns);
            }
            classes.push(class);
        }
        let correlations = (0..flat.leaves.len()).map(|leaf| {
            let earlier = (0..leaf).map(|other| {
                (
                    1 << other,
                    correlate([other, leaf], &flat, &classes, columns),
                )
            });
            earlier.filter(|(_, factor)| *factor > 1.0).collect_vec()
        });
        let correlations = correlations.collect();
        let factors = flat
            .leaves
            .iter()
            .enumerate()
            .map(|(at, leaf)| match &leaf.attachment {
                Some(attachment) => attach(at, attachment, &flat, &mut classes, columns),
                None => leaf.node.estimate().rows,
            });
        let mut graph = Self {
            floors: Vec::new(),
            factors: factors.collect(),
            correlations,
            selectivities: flat
                .conditions
                .iter()
                .map(|c| columns.selectivity(&c.expr))
                .collect(),
            carried: carried(&flat, needed, columns),
            classes,
            leaves: flat.leaves,
            conditions: flat.conditions,
        };
        graph.floors = (0..graph.leaves.len())
            .map(|leaf| graph.floor(leaf, columns))
            .collect();
        graph
    }

    /// The part of a leaf's cost that no filter from this graph's joins can save.
    fn floor(&self, position: usize, columns: &Columns) -> f64 {
        let node = &self.leaves[position].node;
        let all = self
            .classes
            .iter()
            .flat_map(|class| class.members.iter().chain(&class.followers));
        let own = all.filter(|member| member.leaf == 1 << position);
        own.map(|member| floor(node, member.column, columns))
            .fold(node.estimate().cost, f64::min)
    }

    /// The attachment that `leaves` is, if it is that alone and so has yet to be joined.
    pub fn pending(&self, leaves: Leaves) -> Option<&Attachment> {
        let leaf = leaves.is_power_of_two().then(|| leaves.trailing_zeros())?;
        self.leaves[leaf as usize].attachment.as_ref()
    }

    /// For two leaves or more.
    pub fn rows(&self, leaves: Leaves) -> f64 {
        let mut rows = 1.0;
        for leaf in members(leaves) {
            let present = self.correlations[leaf]
                .iter()
                .filter(|(other, _)| other & leaves != 0);
            rows *= self.factors[leaf] * present.map(|(_, factor)| *factor).fold(1.0, f64::max);
        }
        for class in &self.classes {
            rows *= class.selectivity(leaves);
        }
        for (condition, selectivity) in self.conditions.iter().zip(&self.selectivities) {
            if contains(leaves, condition.requires) {
                rows *= selectivity;
            }
        }
        if rows.is_nan() {
            MOST_ROWS
        } else {
            rows.clamp(1.0, MOST_ROWS)
        }
    }

    pub fn width(&self, leaves: Leaves) -> f64 {
        let live = self.carried.iter().filter(|column| {
            column.leaf & leaves != 0 && column.until.is_none_or(|until| !contains(leaves, until))
        });
        live.map(|column| column.width).sum()
    }
}

fn correlate(pair: [usize; 2], flat: &Flat, classes: &[Class], columns: &Columns) -> f64 {
    let (mut domains, mut keys) = (Vec::new(), Vec::new());
    for class in classes {
        if let [Some(a), Some(b)] = pair.map(|leaf| class.member_in(leaf)) {
            domains.push(a.key.domain.max(b.key.domain));
            keys.push([a, b].map(|member| columns[member.column].facts.clone()));
        }
    }
    let [a, b]: [Leaves; 2] = pair.map(|leaf| 1 << leaf);
    for condition in &flat.conditions {
        let is_reversed = condition.is_key(b, a);
        if let Expr::BinaryExpr(BinaryExpr { left, right, .. }) = &condition.expr
            && (is_reversed || condition.is_key(a, b))
        {
            let operands = if is_reversed {
                [right, left]
            } else {
                [left, right]
            };
            let facts = operands.map(|operand| columns.facts_of(operand));
            domains.push(facts[0].domain.max(facts[1].domain));
            keys.push(facts);
        }
    }
    correlation(
        &domains,
        &keys,
        pair.map(|leaf| flat.leaves[leaf].node.estimate().rows),
    )
}

/// Notes the attachment's keys among the classes. Returns what its join multiplies rows by.
fn attach(
    position: usize,
    Attachment { join, requires }: &Attachment,
    flat: &Flat,
    classes: &mut Vec<Class>,
    columns: &Columns,
) -> f64 {
    let rows_of = |leaf: usize| flat.leaves[leaf].node.estimate().rows;
    let (own_rows, outer_rows) = (
        rows_of(position),
        members(*requires).map(rows_of).fold(1.0, f64::max),
    );
    let facts = join
        .keys
        .iter()
        .map(|key| key.each_ref().map(|expr| columns.facts_of(expr)));
    let facts = facts.collect_vec();
    let mut matches = own_rows * columns.selectivity_of_all(&join.filter);
    let (mut present, mut domains) = (1.0, Vec::new());
    for (exprs, [outer, own]) in join.keys.iter().zip(&facts) {
        let keys = align(&[outer, own]);
        let (outer, own) = (keys[0], keys[1]);
        let domain = outer.domain.max(own.domain);
        matches *= outer.share * own.share / domain;
        present *= outer.share * own.distinct.min(own_rows) / domain;
        domains.push(domain);

        let [Some(column), Some(follower)] = exprs.each_ref().map(|expr| columns.id(expr)) else {
            continue;
        };
        let has_column = |class: &Class| class.members.iter().any(|member| member.column == column);
        let class = classes.iter().position(has_column).unwrap_or_else(|| {
            let (mut class, leaf) = (Class::default(), flat.leaves_of([column]));
            class.add(
                Member {
                    column,
                    leaf,
                    key: outer,
                },
                false,
                columns,
            );
            classes.push(class);
            classes.len() - 1
        });
        let follower = Member {
            column: follower,
            leaf: 1 << position,
            key: own,
        };
        classes[class].add(follower, true, columns);
    }
    matches *= correlation(&domains, &facts, [outer_rows, own_rows]);
    let matched = matches.min(present).min(1.0);
    match join.kind {
        JoinType::Inner => matches,
        JoinType::Left => matches + 1.0 - matched,
        JoinType::Full => (matches + 1.0 - matched).max(own_rows / outer_rows),
        JoinType::LeftSemi => matched,
        JoinType::LeftAnti => (1.0 - matched).max(LEAST_UNMATCHED),
        _ => 1.0,
    }
}

fn carried(flat: &Flat, needed: &ColumnSet, columns: &Columns) -> Vec<Carried> {
    let mut until: HashMap<Id, Leaves> = HashMap::default();
    let mut note = |ids: ColumnSet, leaves: Leaves| {
        for id in ids {
            *until.entry(id).or_default() |= leaves;
        }
    };
    for class in &flat.classes {
        note(
            class.iter().copied().collect(),
            flat.leaves_of(class.iter().copied()),
        );
    }
    for condition in &flat.conditions {
        note(columns.used_by([&condition.expr]), condition.requires);
    }
    for (at, leaf) in flat.leaves.iter().enumerate() {
        if let Some(Attachment { join, requires }) = &leaf.attachment {
            note(columns.used_by(join.exprs()), *requires | (1 << at));
        }
    }
    let read = flat
        .owners
        .iter()
        .filter(|(id, _)| needed.contains(*id) || until.contains_key(*id));
    let carried = read.map(|(id, leaf)| Carried {
        leaf: 1 << *leaf,
        until: until.get(id).copied().filter(|_| !needed.contains(id)),
        width: cost::width([*id], columns),
    });
    carried.collect()
}
