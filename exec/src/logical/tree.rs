//! The form of a plan that the rules work on.
//!
//! An operator passes on all the columns of its inputs that it can, and those that nothing reads
//! are dropped on export. Expressions are DataFusion's, over the names in [`Columns`].

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, JoinType};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, SortExpr, TableScan, binary_expr};

use super::columns::{ColumnSet, Columns, Id};
use super::estimate::Estimate;

#[derive(Clone, Default)]
pub(super) struct Query {
    pub columns: Columns,
    /// The statement's own plan, its scalar subqueries, and the subplans that are shared. In an
    /// expression, a placeholder whose name is a position here stands for a subquery.
    pub roots: Vec<Root>,
    pub main: usize,
}

#[derive(Clone, Default)]
pub(super) struct Root {
    pub node: Node,
    pub outputs: Outputs,
}

/// Columns, and the names by which DataFusion knows them.
pub(super) type Outputs = Vec<(Id, Column)>;

/// A new column and its value.
pub(super) type Definition = (Id, Expr);

#[derive(Clone, Default)]
pub(super) struct Node {
    pub op: Op,
    pub inputs: Vec<Node>,
    /// Set once the node is planned.
    pub estimate: Option<Estimate>,
}

#[derive(Clone)]
pub(super) enum Op {
    Scan(Scan),
    Filter(Vec<Expr>),
    Compute(Vec<Definition>),
    Window(Vec<Definition>),
    Join(Join),
    Aggregate(Aggregate),
    /// Each output, with its column in each input.
    Union(Vec<(Id, Vec<Id>)>),
    Sort(Vec<SortExpr>, Option<usize>),
    Limit {
        skip: Option<Box<Expr>>,
        fetch: Option<Box<Expr>>,
    },
    /// Reads a root that is computed once. Each output has its position among the root's.
    Shared(usize, Vec<(Id, usize)>),
    /// An operator that no rule looks into.
    Other {
        plan: Arc<LogicalPlan>,
        inputs: Vec<Outputs>,
        outputs: Vec<Id>,
    },
}

impl Default for Op {
    fn default() -> Self {
        Self::Union(Vec::new())
    }
}

#[derive(Clone)]
pub(super) struct Scan {
    /// Its filters keep the table's own names.
    pub table: Arc<TableScan>,
    /// Each with its position in the table.
    pub columns: Vec<(Id, usize)>,
    /// Before the filters, and after them.
    pub scanned_rows: f64,
    pub rows: f64,
}

#[derive(Clone)]
pub(super) struct Join {
    /// Never one of the `Right` kinds: those are their mirror images.
    pub kind: JoinType,
    pub keys: Vec<[Expr; 2]>,
    pub filter: Vec<Expr>,
    pub nulls_are_equal: bool,
    /// An anti join with the meaning of `NOT IN`.
    pub is_null_aware: bool,
    pub mark: Option<Id>,
    /// Whether the right input is the one that is held in memory.
    pub builds_right: bool,
}

#[derive(Clone)]
pub(super) struct Aggregate {
    pub keys: Vec<Id>,
    pub calls: Vec<Definition>,
    /// Grouping sets over the keys, and the column that tells their rows apart.
    pub sets: Option<Box<Definition>>,
}

impl Query {
    pub fn has_shared(&self) -> bool {
        let is_shared = |node: &Node| matches!(node.op, Op::Shared(..));
        self.roots.iter().any(|root| root.node.any(&is_shared))
    }
}

impl Root {
    pub fn needed(&self) -> ColumnSet {
        self.outputs.iter().map(|(id, _)| *id).collect()
    }
}

impl Join {
    pub fn new(kind: JoinType) -> Self {
        Self {
            kind,
            keys: Vec::new(),
            filter: Vec::new(),
            nulls_are_equal: false,
            is_null_aware: false,
            mark: None,
            builds_right: false,
        }
    }

    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.keys.iter().flatten().chain(&self.filter)
    }

    /// The keys as the comparisons that they stand for.
    pub fn equalities(&self) -> impl Iterator<Item = Expr> {
        let operator = match self.nulls_are_equal {
            true => Operator::IsNotDistinctFrom,
            false => Operator::Eq,
        };
        let keys = self.keys.iter().cloned();
        keys.map(move |[left, right]| binary_expr(left, operator, right))
    }
}

impl Node {
    pub fn new(op: Op, inputs: Vec<Self>) -> Self {
        Self {
            op,
            inputs,
            estimate: None,
        }
    }

    pub fn filter(self, conditions: Vec<Expr>) -> Self {
        match conditions.is_empty() {
            true => self,
            false => Self::new(Op::Filter(conditions), vec![self]),
        }
    }

    pub fn compute(self, definitions: Vec<Definition>) -> Self {
        match definitions.is_empty() {
            true => self,
            false => Self::new(Op::Compute(definitions), vec![self]),
        }
    }

    pub fn estimate(&self) -> Estimate {
        self.estimate.unwrap_or_default()
    }

    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.inputs.iter().any(|input| input.any(test))
    }

    /// `path` has the position of an input for each step down.
    pub fn at(&mut self, path: &[usize]) -> &mut Self {
        path.iter().fold(self, |node, step| &mut node.inputs[*step])
    }

    pub fn definitions(&self) -> &[Definition] {
        match &self.op {
            Op::Compute(definitions) | Op::Window(definitions) => definitions,
            Op::Aggregate(aggregate) => &aggregate.calls,
            _ => &[],
        }
    }

    pub fn exprs(&self) -> Vec<&Expr> {
        match &self.op {
            Op::Filter(conditions) => conditions.iter().collect(),
            Op::Join(join) => join.exprs().collect(),
            Op::Sort(keys, _) => keys.iter().map(|key| &key.expr).collect(),
            _ => self.definitions().iter().map(|(_, expr)| expr).collect(),
        }
    }

    /// Whether this operator may treat equal rows differently.
    pub fn is_volatile(&self) -> bool {
        self.exprs().into_iter().any(Expr::is_volatile)
    }

    pub fn outputs(&self) -> ColumnSet {
        let defined = self.definitions().iter().map(|(id, _)| *id);
        match &self.op {
            Op::Scan(Scan { columns, .. }) | Op::Shared(_, columns) => {
                columns.iter().map(|(id, _)| *id).collect()
            }
            Op::Aggregate(aggregate) => {
                let set = aggregate.sets.as_ref().map(|sets| sets.0);
                let keys = aggregate.keys.iter().copied();
                keys.chain(set).chain(defined).collect()
            }
            Op::Union(outputs) => outputs.iter().map(|(id, _)| *id).collect(),
            Op::Other { outputs, .. } => outputs.iter().copied().collect(),
            op => {
                let mut outputs = self.inputs[0].outputs();
                outputs.extend(defined);
                if let Op::Join(join) = op {
                    outputs.extend(join.mark);
                    if matches!(join.kind, JoinType::Inner | JoinType::Left | JoinType::Full) {
                        outputs.extend(self.inputs[1].outputs());
                    }
                }
                outputs
            }
        }
    }

    /// What the inputs must give for this node to give `needed`. Either set may have other
    /// columns besides.
    pub fn needs(&self, needed: &ColumnSet, columns: &Columns) -> ColumnSet {
        match &self.op {
            Op::Compute(definitions) => {
                let live = definitions.iter().filter(|(id, _)| needed.contains(id));
                needed | &columns.used_by(live.map(|(_, expr)| expr))
            }
            Op::Aggregate(aggregate) => {
                let mut used = columns.used_by(self.exprs());
                used.extend(&aggregate.keys);
                used
            }
            Op::Union(outputs) => outputs.iter().flat_map(|(_, ids)| ids).copied().collect(),
            Op::Other { inputs, .. } => inputs.iter().flatten().map(|(id, _)| *id).collect(),
            _ => needed | &columns.used_by(self.exprs()),
        }
    }
}

pub(super) fn has_subquery(expr: &Expr) -> bool {
    let search = expr.exists(|part| Ok(matches!(part, Expr::Placeholder(_))));
    search.unwrap_or(true)
}
