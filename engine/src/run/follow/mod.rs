//! `follow_changes`: a query that runs again for each commit of its table.
//!
//! Each run is an ordinary query over one commit's changes, under the access rules of that moment,
//! and a row that marks the commit's end follows it. Between runs the statement holds no slot, and
//! no time limit counts.

mod call;

use std::pin::pin;
use std::sync::Arc;

use datafusion::arrow::array::{Int64Array, RecordBatch, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use sandbar_catalog::delta::{AsOf, Follower, ScanProgress, Snapshot};
use sandbar_common::{Error, Result, TableName, bail, error};
use sandbar_sql_ext::{Invocation, Query, Source, Type};
use tokio::time::timeout;

use super::{Analyzed, Request, Scope};
use crate::Progress;
use crate::access::Origin;
use crate::rows::Output;
use call::Arguments;
pub(crate) use call::{FOLLOW_CHANGES, followed};

/// The last column of the result. Only the row that ends a commit has a value in it.
const END_OF_COMMIT: &str = "_end_of_commit";

impl Request {
    pub(super) async fn follow(&self, query: &Query, call: &Invocation) -> Result<Output> {
        let (arguments, follower) = self.open_follower(call).await?;
        let source = self.changes_source(&arguments.table, &follower, follower.no_changes());
        let analyzed = self.analyze(query, &[source.await?], self.values())?;
        let schema = marked_schema(&analyzed)?;
        let following = Following {
            request: self.renewed(),
            query: query.clone(),
            arguments,
            follower,
            columns: analyzed.schema,
            schema: Arc::clone(&schema),
        };
        let commits = stream::try_unfold(following, |mut following| async move {
            let rows = following.next_commit().await?;
            Ok::<_, Error>(rows.map(|rows| (rows, following)))
        });
        Ok(Output {
            schema,
            batches: commits.try_flatten().boxed(),
            progress: Progress::reported(Arc::new(ScanProgress::default)),
        })
    }

    /// What the call stands for while its query is described.
    pub(super) async fn followed_source(&self, call: &Invocation) -> Result<Source> {
        let (arguments, follower) = self.open_follower(call).await?;
        self.changes_source(&arguments.table, &follower, follower.no_changes())
            .await
    }

    async fn open_follower(&self, call: &Invocation) -> Result<(Arguments, Follower)> {
        if !self.session.client.streams_rows {
            bail!(
                NotSupported,
                "{FOLLOW_CHANGES} needs Flight SQL or `sandbar sql`, since this protocol's clients \
                 wait for the end of a result. Here, call table_changes again and again"
            );
        }
        if self.in_transaction() {
            bail!(
                NotSupported,
                "{FOLLOW_CHANGES} cannot run inside a transaction, which sees no new commits"
            );
        }
        let it = self.follow_arguments(call)?;
        self.ensure_may_follow(&it.table)?;
        let latest = self.snapshot(&it.table, AsOf::Latest).await?;
        let follower = Follower::new(&latest, it.start, it.end, it.ignore).await;
        let follower =
            follower.map_err(|error| self.concealed(&it.table, &Scope::default(), error))?;
        Ok((it, follower))
    }

    fn ensure_may_follow(&self, table: &TableName) -> Result<()> {
        let rights = self.rights();
        // A rule that withholds a table's past changes withholds its coming ones.
        rights.ensure_function(&table.catalog, "table_changes", false)?;
        rights.ensure_select(table, &Scope::default())
    }

    async fn changes_source(
        &self,
        table: &TableName,
        follower: &Follower,
        changes: Arc<dyn TableProvider>,
    ) -> Result<Source> {
        let (origin, scope) = (Origin::Delta(follower.table()), Scope::default());
        Ok(self.protect(table, changes, origin, &scope).await?.into())
    }

    /// The same statement, with no snapshot read yet and the present time.
    fn renewed(&self) -> Self {
        let (session, variables) = (Arc::clone(&self.session), Arc::clone(&self.variables));
        let (running, parameters) = (self.running.clone(), self.parameters.clone());
        let mut request = Self::new(session, running, variables, None, parameters);
        request.pipeline = Arc::clone(&self.pipeline);
        request.staging.snapshots.set_claiming(false);
        request
    }
}

struct Following {
    request: Request,
    query: Query,
    arguments: Arguments,
    follower: Follower,
    /// The query's own, and those with [`END_OF_COMMIT`].
    columns: SchemaRef,
    schema: SchemaRef,
}

impl Following {
    /// `None` after the last version that was asked for.
    async fn next_commit(&mut self) -> Result<Option<BoxStream<'static, Result<RecordBatch>>>> {
        if self.follower.has_ended() {
            return Ok(None);
        }
        let version = self.follower.next_version();
        let output = self.start_next().await.map_err(|error| {
            let (error, table) = (self.request.redact(error), &self.arguments.table);
            error.context(format_args!("Cannot follow '{table}' to version {version}"))
        })?;
        let schema = Arc::clone(&self.schema);
        let end = end_of_commit(&schema, version);
        let rows = output.batches.map(move |batch| unmarked(&schema, &batch?));
        Ok(Some(rows.chain(stream::iter([end])).boxed()))
    }

    async fn start_next(&mut self) -> Result<Output> {
        let (record, runtime) = (
            self.request.running.record(),
            &self.request.session.engine.runtime,
        );
        let committed = async {
            tokio::select! {
                biased;
                error = runtime.draining() => Err(error),
                latest = self.wait_for_commit() => latest,
            }
        };
        let latest = record.rest(committed).await?;

        let (request, table) = (self.request.renewed(), &self.arguments.table);
        let changes = self.follower.advance(&latest).await;
        let changes =
            changes.map_err(|error| request.concealed(table, &Scope::default(), error))?;
        let source = request.changes_source(table, &self.follower, changes);
        let analyzed = request.analyze(&self.query, &[source.await?], request.values())?;
        if names_and_types(&analyzed.schema) != names_and_types(&self.columns) {
            bail!(
                NotSupported,
                "The query's columns have changed. Follow again, from this version"
            );
        }
        let (plan, schema) = (analyzed.plan, Arc::clone(&self.columns));
        request.start(Analyzed { plan, schema }).await
    }

    /// The latest snapshot, once it has the follower's next version.
    async fn wait_for_commit(&self) -> Result<Arc<Snapshot>> {
        let (request, name) = (&self.request, &self.arguments.table);
        loop {
            request.ensure_may_follow(name)?;
            let catalog = request.catalog(Some(&name.catalog))?;
            let table = catalog.table(&name.schema, &name.table).await?;
            let own_commit = pin!(table.next_commit());
            let latest = table.snapshot(AsOf::Latest).await?;
            if self.follower.can_advance(&latest)? {
                return Ok(latest);
            }
            drop(latest);
            // Another process's commit is found only by looking.
            timeout(self.arguments.poll_interval, own_commit).await.ok();
        }
    }
}

/// The columns that the client gets. Fails unless each row of the plan depends on one change alone.
pub(super) fn marked_schema(analyzed: &Analyzed) -> Result<SchemaRef> {
    let mut refused = None;
    analyzed.plan.apply_with_subqueries(|node| {
        use LogicalPlan::*;
        refused = match node {
            TableScan(_) | Projection(_) | Filter(_) | SubqueryAlias(_) | Unnest(_) => None,
            Sort(_) => Some("ORDER BY"),
            Aggregate(_) => Some("GROUP BY or an aggregate"),
            Distinct(_) => Some("DISTINCT"),
            Window(_) => Some("a window function"),
            Limit(_) => Some("LIMIT or OFFSET"),
            Join(_) | Subquery(_) => Some("a join or a subquery"),
            Union(_) => Some("UNION"),
            _ => Some("this kind of query"),
        };
        Ok(match refused {
            Some(_) => TreeNodeRecursion::Stop,
            None => TreeNodeRecursion::Continue,
        })
    })?;
    if let Some(what) = refused {
        return Err(misplaced(&format!("with {what}")));
    }
    let mut fields = analyzed.schema.fields().to_vec();
    fields.push(Arc::new(Field::new(END_OF_COMMIT, DataType::Int64, true)));
    Ok(Arc::new(Schema::new(fields)))
}

pub(super) fn misplaced(place: &str) -> Error {
    error!(
        NotSupported,
        "{FOLLOW_CHANGES} is a stream of commits, and cannot be used {place}. It takes a select \
         list and WHERE; for anything else, read a range with table_changes"
    )
}

fn names_and_types(schema: &Schema) -> Vec<(&String, Type)> {
    let fields = schema.fields().iter();
    fields.map(|it| (it.name(), Type::of(it))).collect()
}

fn unmarked(schema: &SchemaRef, batch: &RecordBatch) -> Result<RecordBatch> {
    let mut columns = batch.columns().to_vec();
    columns.push(new_null_array(&DataType::Int64, batch.num_rows()));
    Ok(RecordBatch::try_new(Arc::clone(schema), columns)?)
}

fn end_of_commit(schema: &SchemaRef, version: i64) -> Result<RecordBatch> {
    let fields = schema.fields().iter();
    let mut columns = Vec::from_iter(fields.map(|it| new_null_array(it.data_type(), 1)));
    columns.pop();
    columns.push(Arc::new(Int64Array::from(vec![version])));
    Ok(RecordBatch::try_new(Arc::clone(schema), columns)?)
}
