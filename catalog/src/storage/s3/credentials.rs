//! AWS credentials: fixed keys or the SDK's chain, then a role if one is set, renewed before they
//! expire.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use object_store::aws::{AwsCredential, AwsCredentialProvider};
use object_store::{CredentialProvider, Result};
use sandbar_common::error;
use sandbar_common::settings::{S3Auth, S3Settings};
use tokio::sync::Mutex;

use crate::storage::errors::{carry, describe};

/// Credentials are read again this often at least, since keys in a profile can be rotated.
const LONGEST_USE: Duration = Duration::from_secs(15 * 60);

pub(super) async fn provider(settings: &S3Settings, region: &str) -> AwsCredentialProvider {
    let region = Region::new(settings.sts_region.as_deref().unwrap_or(region).to_owned());
    let mut source = match (&settings.access_key, &settings.secret_key) {
        (Some(id), Some(secret)) => {
            let keys = Credentials::new(id.expose(), secret.expose(), None, None, "catalog");
            SharedCredentialsProvider::new(keys)
        }
        _ if settings.web_identity || settings.auth == S3Auth::WebIdentity => {
            let config = ProviderConfig::without_region().with_region(Some(region.clone()));
            let builder = WebIdentityTokenCredentialsProvider::builder().configure(&config);
            SharedCredentialsProvider::new(builder.build())
        }
        _ => {
            let builder = DefaultCredentialsChain::builder().region(region.clone());
            SharedCredentialsProvider::new(builder.build().await)
        }
    };
    if let Some(role) = &settings.iam_role {
        source = assume(role, source, region, settings).await;
    }
    Arc::new(Renewing::new(source))
}

async fn assume(
    role: &str,
    source: SharedCredentialsProvider,
    region: Region,
    settings: &S3Settings,
) -> SharedCredentialsProvider {
    let mut sts = aws_config::defaults(BehaviorVersion::latest())
        .region(region)
        .credentials_provider(source);
    if let Some(endpoint) = &settings.sts_endpoint {
        sts = sts.endpoint_url(endpoint);
    }
    let mut builder = AssumeRoleProvider::builder(role)
        .configure(&sts.load().await)
        .session_name(&settings.role_session_name);
    if let Some(id) = &settings.external_id {
        builder = builder.external_id(id.expose());
    }
    SharedCredentialsProvider::new(builder.build().await)
}

/// Keeps credentials for half of their life. Concurrent requests share one renewal.
struct Renewing {
    source: SharedCredentialsProvider,
    /// With the time at which to renew them.
    current: Mutex<Option<(Arc<AwsCredential>, SystemTime)>>,
}

impl Renewing {
    fn new(source: SharedCredentialsProvider) -> Self {
        let current = Mutex::default();
        Self { source, current }
    }
}

#[async_trait]
impl CredentialProvider for Renewing {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> Result<Arc<AwsCredential>> {
        let mut current = self.current.lock().await;
        let now = SystemTime::now();
        if let Some((credential, renew_at)) = &*current
            && now < *renew_at
        {
            return Ok(credential.clone());
        }
        let fresh = self.source.provide_credentials().await.map_err(|cause| {
            carry(error!(
                FilesystemError,
                "no AWS credentials: {}",
                describe(&cause)
            ))
        })?;
        let half_life = |expiry: SystemTime| expiry.duration_since(now).unwrap_or_default() / 2;
        let usable = fresh
            .expiry()
            .map_or(LONGEST_USE, half_life)
            .min(LONGEST_USE);
        let credential = Arc::new(AwsCredential {
            key_id: fresh.access_key_id().to_owned(),
            secret_key: fresh.secret_access_key().to_owned(),
            token: fresh.session_token().map(str::to_owned),
        });
        *current = Some((credential.clone(), now + usable));
        Ok(credential)
    }
}

impl fmt::Debug for Renewing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Renewing").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use aws_credential_types::credential_fn::provide_credentials_fn;

    use super::*;

    async fn keys_handed_out(life: Duration) -> Vec<String> {
        let issued = AtomicUsize::new(0);
        let provider = Renewing::new(SharedCredentialsProvider::new(provide_credentials_fn(
            move || {
                let id = issued.fetch_add(1, Ordering::Relaxed).to_string();
                let expiry = SystemTime::now() + life - Duration::from_secs(1);
                async move { Ok(Credentials::new(id, "secret", None, Some(expiry), "test")) }
            },
        )));
        let mut keys = Vec::new();
        for _ in 0..2 {
            keys.push(provider.get_credential().await.unwrap().key_id.clone());
        }
        keys
    }

    #[tokio::test]
    async fn credentials_are_kept_until_they_near_expiry() {
        assert_eq!(keys_handed_out(Duration::from_secs(3600)).await, ["0", "0"]);
        assert_eq!(keys_handed_out(Duration::ZERO).await, ["0", "1"]);
    }
}
