//! Credentials that a metastore hands out for one table.

use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::aws::{AwsCredential, AwsCredentialProvider};
use object_store::azure::{AzureCredential, AzureCredentialProvider};
use object_store::client::{HttpClient, HttpConnector, ReqwestConnector};
use object_store::gcp::{GcpCredential, GcpCredentialProvider};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use sandbar_common::{Result, error};
use serde::{Deserialize, Serialize};

use super::renewing::Renewing;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Read,
    Write,
}

#[async_trait]
pub(crate) trait Vendor: Send + Sync {
    async fn vend(&self, purpose: Purpose) -> Result<Vended>;

    fn voucher(&self) -> &Voucher;
}

/// What a vendor asks its metastore for. It is no secret, as the asker has to log in.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Voucher {
    pub subject: Subject,
    /// The folder that the credentials must cover.
    pub location: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Subject {
    /// By its id.
    Table(String),
    CatalogManagedTable {
        schema: String,
        table: String,
    },
    /// By its id.
    StagingTable(String),
    Location,
}

/// Only the fields for the table's own store are set.
pub(crate) struct Vended {
    pub aws_key: Option<String>,
    pub aws_secret: Option<String>,
    pub aws_token: Option<String>,
    pub azure_signature: Option<String>,
    pub gcs_token: Option<String>,
    pub expiry: Option<SystemTime>,
}

/// What a store's client needs to use vended credentials.
#[derive(Clone)]
pub(super) struct Vending {
    pub vendor: Arc<dyn Vendor>,
    pub purpose: Purpose,
    pub connections: SharedConnections,
}

impl Vending {
    pub fn for_s3(&self) -> AwsCredentialProvider {
        self.provider(|vended| {
            Some(AwsCredential {
                key_id: vended.aws_key?,
                secret_key: vended.aws_secret?,
                token: vended.aws_token,
            })
        })
    }

    pub fn for_azure(&self) -> AzureCredentialProvider {
        self.provider(|vended| {
            let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
            let signature = vended.azure_signature?;
            let pairs = signature.trim_start_matches('?').split('&');
            let pairs = pairs.filter_map(|pair| pair.split_once('='));
            let pairs = pairs.map(|(key, value)| (decode(key), decode(value)));
            Some(AzureCredential::SASToken(pairs.collect()))
        })
    }

    pub fn for_gcs(&self) -> GcpCredentialProvider {
        self.provider(|vended| vended.gcs_token.map(|bearer| GcpCredential { bearer }))
    }

    fn provider<T: Send + 'static>(&self, pick: fn(Vended) -> Option<T>) -> Arc<Renewing<T>> {
        let (vendor, purpose) = (self.vendor.clone(), self.purpose);
        Renewing::new(move || {
            let vendor = vendor.clone();
            async move {
                let vended = vendor.vend(purpose).await?;
                let expiry = vended.expiry;
                let credential = pick(vended).ok_or_else(|| {
                    error!(
                        MetastoreError,
                        "the metastore vended no credentials for this kind of store"
                    )
                })?;
                Ok((credential, expiry))
            }
        })
    }
}

/// One pool of connections for a bucket, however many tables have credentials of their own in it.
#[derive(Clone, Debug, Default)]
pub(super) struct SharedConnections(Arc<Mutex<Option<HttpClient>>>);

impl HttpConnector for SharedConnections {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let mut shared = self.0.lock();
        if let Some(client) = &*shared {
            return Ok(client.clone());
        }
        let client = ReqwestConnector::default().connect(options)?;
        Ok(shared.insert(client).clone())
    }
}
