//! Takes a tree of joins apart into leaves, classes of equal columns, and other conditions.
//!
//! An expression that can fail may rely on the joins beneath it to remove the rows that it fails
//! on. So it also requires all the leaves that were joined to its own, and sees no new rows.

use datafusion::common::JoinType;
use datafusion::logical_expr::utils::can_hash;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};
use foldhash::HashMap;

use super::{Leaves, contains, members};
use crate::logical::columns::{ColumnSet, Columns, Id};
use crate::logical::planner::Planner;
use crate::logical::tree::{Join, Node, Op};

#[derive(Default)]
pub(super) struct Flat {
    pub leaves: Vec<Leaf>,
    /// Columns that inner joins take for equal. Those of attachments are never among them.
    pub classes: Vec<Vec<Id>>,
    /// Each requires two leaves or more.
    pub conditions: Vec<Condition>,
    /// The leaf of each column.
    pub owners: HashMap<Id, usize>,
}

pub(super) struct Leaf {
    pub node: Node,
    pub attachment: Option<Attachment>,
}

pub(super) struct Attachment {
    pub join: Join,
    pub requires: Leaves,
}

pub(super) struct Condition {
    pub expr: Expr,
    pub requires: Leaves,
    /// For an equality that can be a join's key, what each of its operands requires.
    pub sides: Option<[Leaves; 2]>,
}

impl Condition {
    /// Whether it applies to the join of two sets, and to neither alone.
    pub fn spans(&self, a: Leaves, b: Leaves) -> bool {
        contains(a | b, self.requires) && !contains(a, self.requires) && !contains(b, self.requires)
    }

    /// Whether it is a key with its first operand in `a` and its second in `b`.
    pub fn is_key(&self, a: Leaves, b: Leaves) -> bool {
        self.sides
            .is_some_and(|[first, second]| contains(a, first) && contains(b, second))
    }
}

impl Flat {
    pub fn used(&self, columns: &Columns) -> ColumnSet {
        let attachments = self.leaves.iter().flat_map(|leaf| &leaf.attachment);
        let exprs = attachments.flat_map(|attachment| attachment.join.exprs());
        let mut used = columns.used_by(exprs.chain(self.conditions.iter().map(|c| &c.expr)));
        used.extend(self.classes.iter().flatten());
        used
    }

    pub fn leaves_of(&self, ids: impl IntoIterator<Item = Id>) -> Leaves {
        let owners = ids.into_iter().filter_map(|id| self.owners.get(&id));
        owners.fold(0, |leaves, owner| leaves | (1 << *owner))
    }
}

pub(super) fn flatten(planner: &mut Planner, mut node: Node) -> Flat {
    let is_whole = planner.can_flatten(&node);
    let mut flattener = Flattener {
        planner,
        flat: Flat::default(),
        links: Vec::new(),
        local: HashMap::default(),
    };
    if is_whole {
        flattener.add(node);
    } else if let Op::Join(join) = node.op {
        let left = flattener.add_leaf(node.inputs.remove(0), None);
        flattener.attach(join, left, node.inputs.remove(0));
    }
    let Flattener {
        mut flat, local, ..
    } = flattener;
    for (leaf, conditions) in local {
        let node = &mut flat.leaves[leaf].node;
        *node = std::mem::take(node).filter(conditions);
    }
    flat
}

struct Flattener<'a, 'h> {
    planner: &'a mut Planner<'h>,
    flat: Flat,
    /// The leaves of each condition and attachment so far.
    links: Vec<Leaves>,
    /// The conditions on one leaf alone.
    local: HashMap<usize, Vec<Expr>>,
}

impl Flattener<'_, '_> {
    fn add(&mut self, mut node: Node) -> Leaves {
        if !self.planner.is_movable(&node) {
            return self.add_leaf(node, None);
        }
        let left = self.add(node.inputs.remove(0));
        match node.op {
            Op::Join(mut join) if join.kind == JoinType::Inner => {
                let right = self.add(node.inputs.remove(0));
                for key in join.keys.iter_mut().flatten() {
                    if let Some(id) = self.widened(key) {
                        *key = self.planner.columns.expr(id);
                    }
                }
                for (expr, [first, second]) in join.equalities().zip(&join.keys) {
                    let sides = [self.required([first], left), self.required([second], right)];
                    self.add_condition(expr, sides[0] | sides[1], Some(sides));
                }
                self.add_filter(join.filter, left | right);
                left | right
            }
            Op::Join(join) => left | self.attach(join, left, node.inputs.remove(0)),
            Op::Filter(conditions) => {
                self.add_filter(conditions, left);
                left
            }
            _ => left,
        }
    }

    /// Makes a column of a key that is an integer under a cast, so that it can be in a class.
    fn widened(&mut self, key: &Expr) -> Option<Id> {
        let Expr::Cast(cast) = key else {
            return None;
        };
        let columns = &mut self.planner.columns;
        let (source, wider) = (columns.id(&cast.expr)?, key.get_type(&*columns).ok()?);
        let (narrow, position) = (columns.type_of(source), *self.flat.owners.get(&source)?);
        let widens = narrow.is_signed_integer()
            && wider.is_signed_integer()
            && narrow.primitive_width() < wider.primitive_width();
        let leaf = &mut self.flat.leaves[position];
        if !widens || leaf.attachment.is_some() {
            return None;
        }
        let name = columns.name(source).to_owned();
        let id = columns.add(&name, &wider);
        leaf.node = std::mem::take(&mut leaf.node).compute(vec![(id, key.clone())]);
        self.flat.owners.insert(id, position);
        Some(id)
    }

    fn add_leaf(&mut self, node: Node, attachment: Option<Attachment>) -> Leaves {
        let position = self.flat.leaves.len();
        let mark = attachment
            .as_ref()
            .and_then(|attachment| attachment.join.mark);
        let outputs = node.outputs().into_iter().chain(mark);
        self.flat.owners.extend(outputs.map(|id| (id, position)));
        self.flat.leaves.push(Leaf { node, attachment });
        1 << position
    }

    fn attach(&mut self, join: Join, left: Leaves, right: Node) -> Leaves {
        let own = join.keys.iter().map(|[key, _]| key).chain(&join.filter);
        let requires = self.required(own, left);
        let leaf = self.add_leaf(right, Some(Attachment { join, requires }));
        self.links.push(requires | leaf);
        leaf
    }

    /// Those that cannot fail come first, as they may guard the others.
    fn add_filter(&mut self, conditions: Vec<Expr>, within: Leaves) {
        let host = self.planner.host;
        let (fallible, safe): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|c| host.can_fail(c));
        for expr in safe {
            let (requires, sides) = (self.required([&expr], within), self.sides(&expr, within));
            self.add_condition(expr, requires, sides);
        }
        // These may guard each other, so they stay together.
        let requires = self.required(&fallible, within);
        for expr in fallible {
            self.add_condition(expr, requires, None);
        }
    }

    fn sides(&self, condition: &Expr, within: Leaves) -> Option<[Leaves; 2]> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else {
            return None;
        };
        if !matches!(op, Operator::Eq | Operator::IsNotDistinctFrom) {
            return None;
        }
        let sides = [left, right].map(|side| self.required([side.as_ref()], within));
        let [first, second] = [left, right].map(|side| side.get_type(&self.planner.columns).ok());
        (sides[0] & sides[1] == 0 && first == second && can_hash(&first?)).then_some(sides)
    }

    fn add_condition(&mut self, expr: Expr, mut requires: Leaves, sides: Option<[Leaves; 2]>) {
        let attached = members(requires).flat_map(|leaf| &self.flat.leaves[leaf].attachment);
        let beneath = attached.fold(0, |all, attachment| all | attachment.requires);
        requires |= beneath;
        self.links.push(requires);
        if requires.is_power_of_two() {
            let leaf = requires.trailing_zeros() as usize;
            self.local.entry(leaf).or_default().push(expr);
        } else if let Some(pair) = self
            .equal_columns(&expr)
            .filter(|_| sides.is_some() && beneath == 0)
        {
            let is_related = |class: &mut Vec<Id>| pair.iter().any(|id| class.contains(id));
            let related = self.flat.classes.extract_if(.., is_related).flatten();
            let class: ColumnSet = related.chain(pair).collect();
            self.flat.classes.push(class.into_iter().collect());
        } else {
            self.flat.conditions.push(Condition {
                expr,
                requires,
                sides,
            });
        }
    }

    fn equal_columns(&self, condition: &Expr) -> Option<[Id; 2]> {
        let Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Eq,
            right,
        }) = condition
        else {
            return None;
        };
        let columns = &self.planner.columns;
        let (left, right) = (columns.id(left)?, columns.id(right)?);
        let is_plain = columns.is_plain(left) && columns.type_of(left) == columns.type_of(right);
        is_plain.then_some([left, right])
    }

    /// The leaves that must be joined before `exprs`, which stood above `within`, are evaluated.
    fn required<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>, within: Leaves) -> Leaves {
        let exprs: Vec<_> = exprs.into_iter().collect();
        let used = self.planner.columns.used_by(exprs.iter().copied());
        let mut required = self.flat.leaves_of(used) & within;
        if required == 0 {
            return within;
        }
        if exprs.iter().any(|expr| self.planner.host.can_fail(expr)) {
            while let Some(link) = self.links.iter().find(|link| {
                contains(within, **link) && **link & required != 0 && !contains(required, **link)
            }) {
                required |= link;
            }
        }
        required
    }
}
