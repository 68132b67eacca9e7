use sandbar_common::ErrorCode::*;

use super::*;
use crate::Catalogs;
use crate::testing::{Sandbox, code};

async fn open(sandbox: &Sandbox, overrides: &[(&str, &str)]) -> Arc<Catalog> {
    let settings = sandbox.settings(overrides);
    let catalogs = Catalogs::open(&settings, ColumnCache::new(&settings))
        .await
        .unwrap();
    assert_eq!(code(catalogs.get("other")), Some(CatalogNotFound));
    catalogs
        .get(catalogs.default_catalog().unwrap())
        .unwrap()
        .clone()
}

#[tokio::test]
async fn only_a_readable_table_in_an_allowed_location_is_registered() {
    let sandbox = Sandbox::new();
    sandbox.table("allowed/t");
    sandbox.table("allowed2/t");
    let allowed = ("delta.allowed-locations", &*sandbox.text("allowed"));
    let catalog = open(&sandbox, &[allowed]).await;
    let register = async |schema, folder| {
        code(
            catalog
                .register_table(schema, "t", &sandbox.text(folder))
                .await,
        )
    };
    assert_eq!(
        register("default", "allowed2/t").await,
        Some(PermissionDenied)
    );
    assert_eq!(register("missing", "allowed/t").await, Some(SchemaNotFound));
    assert!(register("default", "allowed/empty").await.is_some());
    assert_eq!(
        code(catalog.table("default", "t").await),
        Some(TableNotFound)
    );
    assert_eq!(register("default", "allowed/t").await, None);
    assert_eq!(
        code(
            catalog
                .create_schema("s", Some(&sandbox.text("allowed2")))
                .await
        ),
        Some(PermissionDenied)
    );

    let no_longer_allowed = open(&sandbox, &[("delta.discover-tables", "false")]).await;
    assert_eq!(
        code(no_longer_allowed.table("default", "t").await),
        Some(PermissionDenied)
    );
    let disabled = open(
        &sandbox,
        &[allowed, ("delta.register-table-procedure.enabled", "false")],
    )
    .await;
    assert_eq!(
        code(
            disabled
                .register_table("default", "u", &sandbox.text("allowed/t"))
                .await
        ),
        Some(PermissionDenied)
    );
}

#[tokio::test]
async fn a_table_is_kept_until_it_is_flushed_or_its_name_moves() {
    let sandbox = Sandbox::new();
    sandbox.table("data/t");
    sandbox.table("data/u");
    let (catalog, other) = (open(&sandbox, &[]).await, open(&sandbox, &[]).await);
    let table = async || catalog.table("default", "t").await.unwrap();
    let first = table().await;
    assert!(Arc::ptr_eq(&first, &table().await));
    catalog
        .flush_metadata_cache(Some(("default", "t")))
        .await
        .unwrap();
    assert!(!Arc::ptr_eq(&first, &table().await));

    other.unregister_table("default", "t").await.unwrap();
    other
        .register_table("default", "t", &sandbox.text("data/u"))
        .await
        .unwrap();
    assert!(table().await.location().path().ends_with("/data/u/"));
}
