//! `sandbar ingest`. A build without Kafka's client still knows the command and its flags.

#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
mod args;
#[cfg(feature = "kafka")]
mod kafka;

pub use args::IngestArgs;
#[cfg(feature = "kafka")]
pub use kafka::run;

#[cfg(not(feature = "kafka"))]
pub async fn run(_: IngestArgs) -> sandbar_common::Result<()> {
    sandbar_common::bail!(
        NotSupported,
        "This sandbar was built without Kafka. Install make, perl and a C++ compiler, and build it \
         without --no-default-features"
    )
}
