//! A week of made-up visits to a shop: one commit a day, and then the oldest day expires.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use arrow::json::ReaderBuilder;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::table::{Layout, Result, Table};

const FIRST_DAY: &str = "2025-01-01";
const FIRST_DAY_SINCE_EPOCH: u64 = 20_089;
const DAYS: u64 = 7;
const MICROS_PER_DAY: u64 = 86_400_000_000;
const DAILY_EVENTS_AT_SCALE_ONE: f64 = 100_000.0;
const BATCH_ROWS: u64 = 8192;

// Earlier entries are drawn more often.
const EVENT_TYPES: [&str; 5] = ["view", "click", "search", "add_to_cart", "purchase"];
const PAGES: [&str; 6] = ["/", "/search", "/products", "/deals", "/cart", "/help"];
const REFERRERS: [Option<&str>; 4] = [None, Some("search"), Some("social"), Some("newsletter")];
const COUNTRIES: [&str; 8] = ["US", "IN", "DE", "BR", "JP", "GB", "FR", "NG"];
const SYSTEMS: [&str; 5] = ["Android", "iOS", "Windows", "macOS", "Linux"];
const BROWSERS: [&str; 3] = ["Chrome", "Safari", "Firefox"];
const TAGS: [&[&str]; 4] = [&[], &["returning"], &["sale"], &["returning", "sale"]];

pub async fn write(folder: &Path, scale: f64) -> Result<()> {
    let schema = schema();
    let layout = Layout {
        partition_column: Some("event_date"),
        change_feed: true,
    };
    let mut table = Table::create(&folder.join("clickstream"), schema.clone(), layout).await?;
    let per_day = (DAILY_EVENTS_AT_SCALE_ONE * scale).round() as u64;
    let mut events = Events {
        per_day,
        random: Xoshiro256PlusPlus::seed_from_u64(1),
    };

    let mut oldest_files = None;
    for day in 0..DAYS {
        let end = (day + 1) * per_day;
        let starts = (day * per_day..end).step_by(BATCH_ROWS as usize);
        let batches = starts.map(|start| events.batch(&schema, start..end.min(start + BATCH_ROWS)));
        let files = table.append(batches).await?;
        oldest_files.get_or_insert(files);
    }
    let predicate = format!("event_date = '{FIRST_DAY}'");
    table
        .delete(oldest_files.unwrap_or_default(), predicate)
        .await
}

fn schema() -> SchemaRef {
    let column = |name: &str, data_type| Field::new(name, data_type, true);
    let text = |name: &str| column(name, DataType::Utf8);
    let key = text("key").with_nullable(false);
    Arc::new(Schema::new(vec![
        column("event_id", DataType::Int64),
        column(
            "event_time",
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        ),
        column("user_id", DataType::Int64),
        text("event_type"),
        text("page"),
        text("referrer"),
        text("country"),
        Field::new_struct("device", vec![text("os"), text("browser")], true),
        Field::new_list("tags", text("element"), true),
        Field::new_map("properties", "key_value", key, text("value"), false, true),
        column("duration_ms", DataType::Int32),
        column("revenue", DataType::Decimal128(10, 2)),
        column("event_date", DataType::Date32),
    ]))
}

struct Events {
    per_day: u64,
    /// A named algorithm, read as raw bits, gives the same data with every version of `rand`.
    random: Xoshiro256PlusPlus,
}

impl Events {
    fn batch(
        &mut self,
        schema: &SchemaRef,
        positions: Range<u64>,
    ) -> std::result::Result<RecordBatch, ArrowError> {
        let rows: Vec<_> = positions.map(|position| self.event(position)).collect();
        let mut decoder = ReaderBuilder::new(schema.clone()).build_decoder()?;
        decoder.serialize(&rows)?;
        Ok(decoder
            .flush()?
            .unwrap_or_else(|| RecordBatch::new_empty(schema.clone())))
    }

    fn event(&mut self, position: u64) -> Value {
        let day = FIRST_DAY_SINCE_EPOCH + position / self.per_day;
        let gap = MICROS_PER_DAY / self.per_day;
        let time = day * MICROS_PER_DAY + position % self.per_day * gap + self.below(gap);
        let user = self.below(self.per_day / 2) + 1;
        let event_type = self.pick(&EVENT_TYPES);
        let revenue = (event_type == "purchase")
            .then(|| format!("{}.{:02}", 5 + self.below(200), self.below(100)));
        json!({
            "event_id": position + 1,
            "event_time": time,
            "user_id": user,
            "event_type": event_type,
            "page": self.pick(&PAGES),
            "referrer": self.pick(&REFERRERS),
            "country": COUNTRIES[user as usize % COUNTRIES.len()],
            "device": { "os": self.pick(&SYSTEMS), "browser": self.pick(&BROWSERS) },
            "tags": self.pick(&TAGS),
            "properties": { "experiment": self.pick(&["a", "b"]) },
            "duration_ms": 50 + self.below(30_000),
            "revenue": revenue,
            "event_date": day,
        })
    }

    fn below(&mut self, bound: u64) -> u64 {
        self.random.next_u64() % bound
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        let count = choices.len() as u64;
        choices[self.below(count).min(self.below(count)) as usize]
    }
}
