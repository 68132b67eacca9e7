//! The storage credentials that Unity Catalog vends.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use sandbar_common::{Result, TableName};
use serde_json::{Value, json};

use super::client::Client;
use crate::metastore::service::text;
use crate::storage::{Purpose, Subject, Vended, Vendor, Voucher};

pub(super) struct UnityVendor {
    pub client: Arc<Client>,
    pub voucher: Voucher,
}

#[async_trait]
impl Vendor for UnityVendor {
    async fn vend(&self, purpose: Purpose) -> Result<Vended> {
        let (client, Voucher { subject, location }) = (&self.client, &self.voucher);
        let operation = match purpose {
            Purpose::Read => "READ",
            Purpose::Write => "READ_WRITE",
        };
        let request = match subject {
            // Every server has the general API.
            Subject::Table(id) => {
                let request = client.general(&["temporary-table-credentials"]);
                let request = request.post(json!({"table_id": id, "operation": operation}));
                return Ok(from_general_api(&client.read(request).await?));
            }
            Subject::CatalogManagedTable { schema, table } => {
                let name = TableName::new(&client.catalog, schema, table);
                let request = client.in_table(&name, &["credentials"]).await?;
                request.with("operation", operation)
            }
            Subject::StagingTable(id) => {
                let path = ["staging-tables", id.as_str(), "credentials"];
                client.delta(&path).await?
            }
            Subject::Location => {
                let request = client.delta(&["temporary-path-credentials"]).await?;
                let request = request.with("location", location);
                request.with("operation", operation)
            }
        };
        Ok(from_delta_api(&client.read(request).await?, location))
    }

    fn voucher(&self) -> &Voucher {
        &self.voucher
    }
}

fn from_general_api(reply: &Value) -> Vended {
    let aws = &reply["aws_temp_credentials"];
    Vended {
        aws_key: text(&aws["access_key_id"]),
        aws_secret: text(&aws["secret_access_key"]),
        aws_token: text(&aws["session_token"]),
        azure_signature: text(&reply["azure_user_delegation_sas"]["sas_token"]),
        gcs_token: text(&reply["gcp_oauth_token"]["oauth_token"]),
        expiry: instant(&reply["expiration_time"]),
    }
}

/// Takes the credential whose prefix is the longest that covers `location`.
fn from_delta_api(reply: &Value, location: &str) -> Vended {
    let all = reply["storage-credentials"].as_array();
    let length = |credential: &&Value| {
        let prefix = credential["prefix"].as_str()?.trim_end_matches('/');
        location.starts_with(prefix).then_some(prefix.len())
    };
    let credential = all.into_iter().flatten().max_by_key(length);
    let credential = credential.unwrap_or(&Value::Null);
    let config = &credential["config"];
    Vended {
        aws_key: text(&config["s3.access-key-id"]),
        aws_secret: text(&config["s3.secret-access-key"]),
        aws_token: text(&config["s3.session-token"]),
        azure_signature: text(&config["azure.sas-token"]),
        gcs_token: text(&config["gcs.oauth-token"]),
        expiry: instant(&credential["expiration-time-ms"]),
    }
}

fn instant(millis: &Value) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis.as_u64()?))
}
