//! The log, on standard error: text for people, or a JSON object on each line.

mod queue;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::{fmt, thread};

use chrono::{SecondsFormat, Utc};
use sandbar_common::settings::LogFormat;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use queue::Queue;

static QUEUE: Queue = Queue::new();

/// `default_filter` holds unless `RUST_LOG` is set.
pub fn start(format: LogFormat, default_filter: &str) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| default_filter.into());
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(destination())
        // It would report a closed stderr on stderr, and panic.
        .log_internal_errors(false);
    match format {
        LogFormat::Text => log.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => {
            log.event_format(Json).init();
            std::panic::set_hook(Box::new(|panic| tracing::error!("A thread {panic}")));
        }
    }
}

/// Gives the lines that still wait a moment to be written. Call it before the process ends.
pub fn flush() {
    QUEUE.wait_until_written();
}

/// A file or a terminal is written directly, so that a crash loses none of its lines.
fn destination() -> BoxMakeWriter {
    let file = io::stderr().as_fd().try_clone_to_owned().map(File::from);
    let kind = file.and_then(|file| Ok(file.metadata()?.file_type()));
    let has_reader = kind.is_ok_and(|kind| kind.is_fifo() || kind.is_socket());
    let forward = || QUEUE.forward(io::stderr());
    match has_reader && thread::Builder::new().spawn(forward).is_ok() {
        true => BoxMakeWriter::new(|| &QUEUE),
        false => BoxMakeWriter::new(io::stderr),
    }
}

struct Json;

impl<S, N> FormatEvent<S, N> for Json
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut line = Fields(Map::new());
        let now = Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true);
        line.set("timestamp", now);
        line.set("level", event.metadata().level().as_str());
        line.set("logger", event.metadata().target());
        event.record(&mut line);
        writeln!(writer, "{}", Value::Object(line.0))
    }
}

struct Fields(Map<String, Value>);

impl Fields {
    fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.to_owned(), value.into());
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field.name(), format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field.name(), value);
    }
}
