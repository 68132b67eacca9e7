//! Transactions on a store in memory, which can be made to fail.

mod app_versions;
mod definitions;
mod failures;
mod files;
mod managed;
mod rivals;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};
use sandbar_common::Result;
use serde_json::Value;

use super::{Author, Operation, RowCounts, TableDefinition, Transaction};
use crate::delta::kernel::commit_path;
use crate::delta::tests::fixture::query;
use crate::delta::tests::store::TestStore;
use crate::delta::{AsOf, ColumnCache, DeltaTable, ManagingCatalog, ReadOptions, Snapshot};
use crate::storage::TableStorage;
use crate::testing::Sandbox;

const FEED: (&str, &str) = ("delta.enableChangeDataFeed", "true");
const VECTORS: (&str, &str) = ("delta.enableDeletionVectors", "true");

struct Table {
    store: Arc<TestStore>,
    catalog: Option<Arc<dyn ManagingCatalog>>,
    table: Arc<DeltaTable>,
    author: Author,
    memory: usize,
}

/// Columns `id`, `p` and `v`, all of type `long`.
fn definition(partitioned: bool, properties: &[(&str, &str)]) -> TableDefinition {
    let columns = ["id", "p", "v"].map(|name| Field::new(name, DataType::Int64, true));
    let properties = properties
        .iter()
        .map(|&(key, text)| (key.into(), text.into()));
    TableDefinition {
        columns: columns.into(),
        partitioned_by: Vec::from_iter(partitioned.then(|| "p".to_owned())),
        properties: properties.collect(),
        ..TableDefinition::default()
    }
}

impl Table {
    fn empty() -> Self {
        let settings = Sandbox::new().settings(&[]).catalogs[0].write.clone();
        let user = "ann".to_owned();
        Self::on(Arc::default(), None, Author { user, settings })
    }

    fn on(
        store: Arc<TestStore>,
        catalog: Option<Arc<dyn ManagingCatalog>>,
        author: Author,
    ) -> Self {
        let root = "s3://bucket/".parse().unwrap();
        let storage = TableStorage::for_store(root, Arc::clone(&store) as _);
        let cache = ColumnCache::with_limits(1 << 24, 1 << 30, 1 << 31);
        Self {
            table: DeltaTable::managed_by(catalog.clone(), storage, cache, ReadOptions::default()),
            store,
            catalog,
            author,
            memory: 1 << 30,
        }
    }

    async fn create(definition: TableDefinition) -> Self {
        let table = Self::empty();
        let created = table.begin_create(definition).await.unwrap();
        table.commit(created).await.unwrap();
        table
    }

    /// The same table as another process has it.
    fn reopen(&self) -> Self {
        Self::on(
            Arc::clone(&self.store),
            self.catalog.clone(),
            self.author.clone(),
        )
    }

    async fn begin_create(&self, definition: TableDefinition) -> Result<Transaction> {
        let author = self.author.clone();
        self.table.begin_create(definition, author).await
    }

    async fn latest(&self) -> Arc<Snapshot> {
        self.table.snapshot(AsOf::Latest).await.unwrap()
    }

    async fn begin(&self) -> Transaction {
        let author = self.author.clone();
        self.table.begin(self.latest().await, author).unwrap()
    }

    fn session(&self) -> SessionContext {
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(self.memory, 1.0);
        let config = SessionConfig::new().with_target_partitions(3);
        SessionContext::new_with_config_rt(config, runtime.build_arc().unwrap())
    }

    fn context(&self) -> Arc<TaskContext> {
        self.session().task_ctx()
    }

    /// A session that has `view` as `t`.
    fn state(&self, view: &Arc<Snapshot>) -> SessionState {
        let session = self.session();
        let provider = view.provider_with_row_ids(false);
        session.register_table("t", provider).unwrap();
        session.state()
    }

    async fn plan(&self, transaction: &Transaction, sql: &str) -> Arc<dyn ExecutionPlan> {
        let state = self.state(&transaction.snapshot().await.unwrap());
        let plan = state.create_logical_plan(sql).await.unwrap();
        state.create_physical_plan(&plan).await.unwrap()
    }

    async fn insert(&self, transaction: &Transaction, sql: &str) -> Result<u64> {
        let (operation, plan) = (Operation::new("WRITE"), self.plan(transaction, sql).await);
        transaction.insert(operation, plan, self.context()).await
    }

    /// `kind` is a [`super::RowChange`] as SQL, and `rest` goes on after it.
    async fn change(&self, transaction: &Transaction, kind: &str, rest: &str) -> Result<RowCounts> {
        let sql = format!("SELECT \"$row_id\", CAST({kind} AS TINYINT) AS kind{rest}");
        let plan = self.plan(transaction, &sql).await;
        let (operation, view) = (Operation::new("MERGE"), transaction.snapshot().await?);
        transaction
            .change_rows(operation, &view, plan, self.context())
            .await
    }

    async fn commit(&self, transaction: Transaction) -> Result<i64> {
        transaction.commit(self.context()).await
    }

    async fn append(&self, sql: &str) -> Result<i64> {
        let transaction = self.begin().await;
        self.insert(&transaction, sql).await?;
        self.commit(transaction).await
    }

    /// As a process reads it that has nothing cached.
    async fn query(&self, sql: &str) -> Vec<String> {
        let latest = self.reopen().latest().await;
        query(latest.provider(true), sql).await.unwrap()
    }

    /// The actions of one kind in a commit.
    async fn actions(&self, version: i64, kind: &str) -> Vec<Value> {
        let file = self.store.get(&commit_path(version as u64)).await.unwrap();
        let text = file.bytes().await.unwrap();
        let actions = serde_json::Deserializer::from_slice(&text).into_iter::<Value>();
        let actions = actions.map(|action| action.unwrap()[kind].clone());
        actions.filter(|action| !action.is_null()).collect()
    }

    /// Those outside the log.
    async fn files(&self) -> Vec<String> {
        let files: Vec<_> = self.store.list(None).try_collect().await.unwrap();
        let names = files.iter().map(|file| file.location.to_string());
        names.filter(|it| !it.starts_with("_delta_log")).collect()
    }
}
