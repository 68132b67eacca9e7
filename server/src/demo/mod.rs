//! `sandbar demo`: makes a small warehouse of plain Delta folders, and serves it.

mod clickstream;
mod table;
mod tpch;

use std::fs;
use std::path::Path;

use sandbar_common::{Result, bail, error};

use crate::args::DemoArgs;
use crate::serve::{Server, Signals};

pub async fn run(DemoArgs { scale, mut options }: DemoArgs) -> Result<()> {
    // Listening from the start lets an interrupted demo remove its temporary folders.
    let mut signals = Signals::listen()?;
    let temporary;
    let warehouse = match &options.catalogs.warehouse {
        Some(url) if url.to_string_lossy().contains("://") => bail!(
            ConfigurationInvalid,
            "The demo's warehouse must be a local folder, not the URL '{}'",
            url.display()
        ),
        Some(folder) => folder.clone(),
        None => {
            temporary = tempfile::TempDir::with_prefix("sandbar-demo-").map_err(|cause| {
                error!(FilesystemError, "Cannot make a temporary folder: {cause}")
            })?;
            temporary.path().to_owned()
        }
    };
    let cannot_write = |cause| {
        error!(
            FilesystemError,
            "Cannot write to '{}': {cause}",
            warehouse.display()
        )
    };
    fs::create_dir_all(&warehouse).map_err(|cause| cannot_write(cause.into()))?;
    options.catalogs.warehouse = Some(warehouse.clone());
    let server = Server::bind(&options)?;

    let fill = async {
        add_schema(&warehouse, "tpch", async |folder| {
            tpch::write(folder, scale).await
        })
        .await?;
        add_schema(&warehouse, "web", async |folder| {
            clickstream::write(folder, scale).await
        })
        .await
    };
    tokio::select! {
        filled = fill => filled.map_err(cannot_write)?,
        () = signals.next() => bail!(UserCanceled, "Interrupted while making the demo's tables"),
    }

    let address = server.postgres_address();
    let greeting = format!(
        "\nConnect:\n  psql -h {} -p {} -d delta\n\nThen try:\n  \
         SELECT l_returnflag, sum(l_quantity) FROM tpch.lineitem GROUP BY 1;\n  \
         SELECT version, operation FROM web.\"clickstream$history\";\n  \
         SELECT count(*) FROM web.clickstream FOR VERSION AS OF 3;\n",
        address.ip(),
        address.port()
    );
    server.run(signals, &greeting).await
}

/// Writes a schema's folder aside and moves it into place, so that it is whole or absent.
/// Whatever already has its name is left alone.
async fn add_schema(
    warehouse: &Path,
    schema: &str,
    write: impl AsyncFnOnce(&Path) -> table::Result<()>,
) -> table::Result<()> {
    let folder = warehouse.join(schema);
    if folder.symlink_metadata().is_ok() {
        tracing::info!("Keeping {}, which already exists", folder.display());
        return Ok(());
    }
    tracing::info!("Writing {}", folder.display());
    let staging = tempfile::TempDir::with_prefix_in(".demo-", warehouse)?;
    let staged = staging.path().join(schema);
    write(&staged).await?;
    Ok(fs::rename(staged, folder)?)
}
