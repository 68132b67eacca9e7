//! The shares of a scan, sent to workers with catalogs of their own, against the whole scan.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::ops::Range;

use arrow::array::AsArray;
use arrow::datatypes::{Int64Type, Schema};
use arrow::util::pretty::pretty_format_batches;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, col, lit};
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;
use itertools::Itertools;
use parking_lot::Mutex;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use rand::prelude::*;
use sandbar_common::settings::Settings;
use sandbar_common::{Error, ErrorCode};
use serde_json::{Value, json};

use super::*;
use crate::Catalogs;
use crate::delta::tests::fixture::{
    commit_path, ids_batch, metadata, metric, protocol, with_deleted,
};
use crate::delta::wire::{Expressions, contested_ranges, decode, encode, share_bounds};
use crate::delta::{AsOf, ColumnCache};
use crate::testing::Sandbox;

type Plan = Arc<dyn ExecutionPlan>;

/// Sends an expression as its place in a list.
#[derive(Default)]
struct Listed(Mutex<Vec<PhysicalExprRef>>);

impl Expressions for Listed {
    fn encode(&self, expr: &PhysicalExprRef) -> Result<Vec<u8>> {
        let mut all = self.0.lock();
        all.push(Arc::clone(expr));
        Ok(vec![all.len() as u8 - 1])
    }

    fn decode(&self, bytes: &[u8], _: &Schema) -> Result<PhysicalExprRef> {
        Ok(Arc::clone(&self.0.lock()[usize::from(bytes[0])]))
    }
}

async fn node(settings: &Settings) -> Catalogs {
    let catalogs = Catalogs::open(settings, ColumnCache::new(settings));
    catalogs.await.unwrap()
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|at| format!("worker-{at}")).collect()
}

/// Writes a file of table `t` in row groups of 10. The log overstates the rows of one that
/// `is_large`, so that it may be cut.
fn write_file(sandbox: &Sandbox, name: usize, ids: Range<i64>, is_large: bool) -> Value {
    let batch = ids_batch(ids.clone());
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(10));
    let writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build()));
    let mut writer = writer.unwrap();
    writer.write(&batch).unwrap();
    let bytes = writer.into_inner().unwrap();
    sandbox.write(&format!("data/t/{name}.parquet"), &bytes);
    let statistics = json!({
        "numRecords": if is_large { 5 << 20 } else { batch.num_rows() },
        "minValues": {"id": ids.start},
        "maxValues": {"id": ids.end - 1},
        "nullCount": {"id": 0},
    });
    json!({"add": {
        "path": format!("{name}.parquet"),
        "partitionValues": {"p": format!("a rather long value {}", name % 3)},
        "size": bytes.len(),
        "modificationTime": 1,
        "dataChange": true,
        "stats": statistics.to_string(),
    }})
}

fn write_log(sandbox: &Sandbox, adds: impl IntoIterator<Item = Value>) {
    let metadata = metadata(&[("id", "long"), ("p", "string")], &["p"], json!({}));
    let mut actions = [protocol(), metadata].into_iter().chain(adds);
    sandbox.write(&format!("data/t/{}", commit_path(0)), actions.join("\n"));
}

/// Of all columns, the hidden ones and the row ids.
async fn scan(catalogs: &Catalogs, filters: &[Expr]) -> Plan {
    let catalog = catalogs.iter().next().unwrap();
    let table = catalog.table(catalogs.default_schema(), "t").await.unwrap();
    let snapshot = table.snapshot(AsOf::Latest).await.unwrap();
    let (provider, state) = (
        snapshot.provider_with_row_ids(true),
        SessionContext::new().state(),
    );
    provider.scan(&state, None, filters, None).await.unwrap()
}

fn send(share: &Plan, worker: &Catalogs) -> Result<Plan> {
    let expressions = Listed::default();
    let bytes = encode(share.as_ref(), &expressions)?.unwrap();
    decode(&bytes, &[], worker, &expressions)
}

fn send_all(scan: &Plan, workers: &[Catalogs]) -> Vec<Plan> {
    let shares = split_scan(scan.as_ref(), &names(workers.len()), 3).unwrap();
    let shares = shares.iter().zip_eq(workers);
    Vec::from_iter(shares.map(|(share, worker)| send(share, worker).unwrap()))
}

/// In order, each without its padding.
async fn rows(plans: &[Plan]) -> Vec<String> {
    let mut rows = Vec::new();
    for plan in plans {
        let batches = collect(Arc::clone(plan), Arc::default()).await.unwrap();
        let text = pretty_format_batches(&batches).unwrap().to_string();
        let lines = text.lines().filter(|line| line.contains(".parquet"));
        rows.extend(lines.map(|line| line.replace(' ', "")));
    }
    rows.sort();
    rows
}

fn sum(plans: &[Plan], name: &str) -> usize {
    plans.iter().map(|plan| metric(plan, name)).sum()
}

#[tokio::test]
async fn shares_add_up_to_the_rows_and_metrics_of_the_whole() {
    let mut cut_files = 0;
    for seed in 0..30 {
        let (rng, sandbox) = (&mut StdRng::seed_from_u64(seed), Sandbox::new());
        let adds = (0..rng.random_range(1..8)).map(|name| {
            let (start, is_large) = (name as i64 * 100, rng.random_bool(0.7));
            let ids = start..start + rng.random_range(20..100);
            let add = write_file(&sandbox, name, ids, is_large);
            match rng.random_bool(0.5) {
                true => with_deleted(&add, [0, 9, 10, 19]),
                false => add,
            }
        });
        write_log(&sandbox, adds);
        let settings = sandbox.settings(&[]);
        let (coordinator, mut workers) = (node(&settings).await, Vec::new());
        for _ in 0..rng.random_range(1..5) {
            workers.push(node(&settings).await);
        }
        let range = col("id").gt_eq(lit(rng.random_range(0..200_i64)));
        let filters = [
            range,
            col("p").not_eq(lit(ScalarValue::new_utf8view("a rather long value 2"))),
        ];
        // What the first scan caches serves the others, whatever their filters.
        for filters in [&filters[..0], &filters[..1], &filters[..]] {
            let whole = [scan(&coordinator, filters).await];
            let shares = send_all(&whole[0], &workers);
            assert_eq!(rows(&shares).await, rows(&whole).await, "seed {seed}");
            for name in [
                "files_scanned",
                "files_skipped",
                "row_groups_skipped",
                "bytes_skipped",
                "rows_scanned",
                "cache_hits",
                "cache_misses",
            ] {
                assert_eq!(sum(&shares, name), sum(&whole, name), "{name}, seed {seed}");
            }
            assert_eq!(sum(&shares, "cache_misses") > 0, filters.is_empty());
            for share in &shares {
                let plan = &DeltaScanExec::of(share.as_ref()).unwrap().plan;
                cut_files += plan.share.as_ref().unwrap().cuts.len();
            }
        }
    }
    assert!(cut_files > 30, "{cut_files}");
}

#[tokio::test]
async fn a_hint_rules_out_files_on_workers() {
    let sandbox = Sandbox::new();
    let ids = |name: usize| name as i64 * 10..name as i64 * 10 + 10;
    write_log(
        &sandbox,
        (0..10).map(|name| write_file(&sandbox, name, ids(name), false)),
    );
    let settings = sandbox.settings(&[]);
    let coordinator = node(&settings).await;
    let filtered = scan(&coordinator, &[col("id").gt_eq(lit(80_i64))]).await;
    let hints = DeltaScanExec::of(filtered.as_ref())
        .unwrap()
        .plan
        .filters
        .clone();
    let whole = scan(&coordinator, &[]).await;
    let plan = ScanPlan::clone(&DeltaScanExec::of(whole.as_ref()).unwrap().plan);
    let hinted: Plan = Arc::new(DeltaScanExec::with_partitions(plan, hints.clone(), 1).unwrap());
    let narrowed = with_filter(whole.as_ref(), Arc::clone(&hints[0])).unwrap();
    let (expected, workers) = (
        rows(&[filtered]).await,
        [node(&settings).await, node(&settings).await],
    );
    for plan in [hinted, narrowed] {
        let shares = send_all(&plan, &workers);
        assert_eq!(rows(&shares).await, expected);
        assert_eq!(sum(&shares, "files_scanned"), 2);
        assert_eq!(sum(&shares, "files_skipped"), 8);
    }
}

#[tokio::test]
async fn a_worker_does_not_take_a_rebuilt_table_for_the_old() {
    let sandbox = Sandbox::new();
    let settings = sandbox.settings(&[]);
    let worker = [node(&settings).await];
    // The table's id, and the file's name, size and time, are the same both times.
    for ids in [10..20, 20..30] {
        write_log(&sandbox, [write_file(&sandbox, 0, ids, false)]);
        let whole = scan(&node(&settings).await, &[]).await;
        let shares = send_all(&whole, &worker);
        fs::remove_dir_all(sandbox.path("data/t/_delta_log")).unwrap();
        assert_eq!(rows(&shares).await, rows(&[whole]).await);
    }
}

#[tokio::test]
async fn a_worker_keeps_to_its_own_catalogs_and_locations() {
    let sandbox = Sandbox::new();
    write_log(&sandbox, [write_file(&sandbox, 0, 0..10, false)]);
    let mut settings = sandbox.settings(&[]);
    let whole = scan(&node(&settings).await, &[]).await;
    let refusal = |worker: Catalogs| Error::from(send(&whole, &worker).unwrap_err());

    let elsewhere = Sandbox::new();
    let outside = refusal(node(&elsewhere.settings(&[])).await);
    assert_eq!(outside.code(), ErrorCode::PermissionDenied);

    let private = Catalogs::open_private(&settings, ColumnCache::new(&settings));
    let private = scan(&private.await.unwrap(), &[]).await;
    assert_eq!(scanned_rows(whole.as_ref()), Some(10));
    assert_eq!(scanned_bytes(private.as_ref()), None);
    assert!(encode(private.as_ref(), &Listed::default()).is_err());

    settings.catalogs[0].name = "other".to_owned();
    let missing = refusal(node(&settings).await);
    assert!(missing.message().contains("has no catalog"), "{missing}");
}

#[tokio::test]
async fn a_value_outside_the_contested_ranges_has_one_worker() {
    let mut ranges_found = 0;
    for seed in 0..30 {
        let (rng, sandbox) = (&mut StdRng::seed_from_u64(seed), Sandbox::new());
        let (mut start, overlap) = (-500, *[1, 2, 6, 60].choose(rng).unwrap());
        let adds = (0..rng.random_range(2..20)).map(|name| {
            let ids = start..start + rng.random_range(1..80);
            start = ids.end - rng.random_range(0..overlap);
            write_file(&sandbox, name, ids, rng.random_bool(0.05))
        });
        write_log(&sandbox, adds);
        let whole = scan(&node(&sandbox.settings(&[])).await, &[]).await;
        let workers = names(rng.random_range(2..5));
        assert_eq!(contested_ranges(whole.as_ref(), &workers, 1).unwrap(), None);
        let Some(ranges) = contested_ranges(whole.as_ref(), &workers, 0).unwrap() else {
            continue;
        };
        ranges_found += ranges.len();
        let mut holders: HashMap<i64, BTreeSet<usize>> = HashMap::new();
        let shares = split_scan(whole.as_ref(), &workers, 1).unwrap();
        for (worker, share) in shares.into_iter().enumerate() {
            for batch in collect(share, Arc::default()).await.unwrap() {
                for id in batch.column(0).as_primitive::<Int64Type>().values() {
                    holders.entry(*id).or_default().insert(worker);
                }
            }
        }
        for (id, _) in holders.into_iter().filter(|(_, holders)| holders.len() > 1) {
            let id = ScalarValue::from(id);
            let is_within = |(min, max): &(ScalarValue, ScalarValue)| *min <= id && id <= *max;
            assert!(ranges.iter().any(is_within), "seed {seed}: {id}");
        }
    }
    assert!(ranges_found > 10, "{ranges_found}");
}

#[tokio::test]
async fn a_cut_file_is_guessed_to_be_sorted_only_among_sorted_files() {
    for (other, is_sorted) in [(2000..2050, true), (500..1500, false)] {
        let (sandbox, workers) = (Sandbox::new(), names(2));
        let files = [(0, 0..2000, true), (1, other, false)];
        let adds = files.map(|(name, ids, is_large)| write_file(&sandbox, name, ids, is_large));
        write_log(&sandbox, adds);
        let whole = scan(&node(&sandbox.settings(&[])).await, &[]).await;
        let [certain, likely] = [false, true].map(|may_guess| {
            let bounds = share_bounds(whole.as_ref(), &workers, 0, may_guess);
            bounds.unwrap().unwrap()
        });
        assert!(certain.1 > 1.9, "{certain:?}");
        if !is_sorted {
            assert_eq!(likely, certain);
            continue;
        }
        assert!(likely.1 < 1.1, "{likely:?}");
        let (shares, mut strays) = (split_scan(whole.as_ref(), &workers, 1).unwrap(), 0);
        for (share, ranges) in shares.into_iter().zip(likely.0) {
            for batch in collect(share, Arc::default()).await.unwrap() {
                let ids = batch.column(0).as_primitive::<Int64Type>().values().iter();
                strays += ids
                    .filter(|id| !ranges.iter().any(|it| it.contains(id)))
                    .count();
            }
        }
        assert!(strays < 50, "{strays}");
    }
}
