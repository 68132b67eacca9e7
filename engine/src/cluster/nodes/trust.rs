//! How two nodes prove to each other that they have `cluster.secret`.
//!
//! The secret gives the key of a certificate authority, with which each node certifies a fresh key
//! of its own. Every connection then opens with mutual TLS, so nothing travels that could be
//! replayed. Between two ends on loopback it goes on unencrypted, which saves the CPU.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use ring::hmac;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use sandbar_common::settings::Settings;
use sandbar_common::{Result, bail, error};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio_rustls::{TlsAcceptor, TlsConnector};

#[cfg(test)]
mod tests;

/// Anyone who reaches a worker sees its certificate, and can test guesses against that at leisure.
const LEAST_SECRET_LENGTH: usize = 32;

/// The name in every node's certificate.
const NODE: &str = "sandbar-node";
/// What comes before the seed of an Ed25519 key in PKCS #8 (RFC 8410, section 7).
const ED25519_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
const TLS_HANDSHAKE: u8 = 0x16;
/// A worker's word that it has accepted the caller's certificate, and reads no more of the handshake.
const WELCOME: u8 = 1;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Trust {
    /// `None` without a secret, when all on this machine are trusted, and nobody else.
    tls: Option<(ClientConfig, ServerConfig)>,
    secret_length: usize,
}

impl Trust {
    pub fn new(settings: &Settings) -> Result<Self> {
        let secret = settings.cluster.secret.as_ref();
        if secret.is_none() && settings.restricts_users() {
            bail!(
                ConfigurationInvalid,
                "With logins or access rules, a cluster needs cluster.secret, even on loopback: \
                 a worker runs whatever plan it is sent"
            );
        }
        Self::from_secret(secret.map(|secret| secret.expose()))
    }

    fn from_secret(secret: Option<&str>) -> Result<Self> {
        let tls = secret.map(configure).transpose();
        Ok(Self {
            tls: tls.map_err(|cause| error!(Internal, "Cannot set up TLS: {cause}"))?,
            secret_length: secret.map_or(0, |secret| secret.chars().count()),
        })
    }

    /// Fails unless a worker may be at `address`.
    pub fn ensure_covers(&self, address: IpAddr) -> Result<()> {
        if address.is_loopback() || self.secret_length >= LEAST_SECRET_LENGTH {
            return Ok(());
        }
        bail!(
            ConfigurationInvalid,
            "{address} is beyond loopback, where nodes need TLS, and for that a cluster.secret of \
             at least {LEAST_SECRET_LENGTH} characters. Make one with `openssl rand -hex 32`"
        )
    }

    /// Opens a connection to the worker at `address`.
    pub async fn connect(
        &self,
        stream: impl Stream + 'static,
        address: SocketAddr,
    ) -> io::Result<Box<dyn Stream>> {
        let Some((config, _)) = &self.tls else {
            return Ok(Box::new(stream));
        };
        let mut config = config.clone();
        config.alpn_protocols = protocols(address);
        let name = ServerName::try_from(NODE).map_err(io::Error::other)?;
        let connector = TlsConnector::from(Arc::new(config));
        let mut stream = connector.connect(name, stream).await?;
        stream.read_u8().await?;
        Ok(match is_encrypted(stream.get_ref().1.alpn_protocol()) {
            true => Box::new(stream),
            false => Box::new(stream.into_inner().0),
        })
    }

    /// Takes a connection to the worker at `address`, and says whether it comes from a node.
    pub async fn accept(
        &self,
        stream: impl Stream + 'static,
        address: SocketAddr,
    ) -> io::Result<(Box<dyn Stream>, bool)> {
        let Some((_, config)) = &self.tls else {
            return Ok((Box::new(stream), true));
        };
        // Larger reads go past the buffer.
        let mut stream = BufReader::with_capacity(1, stream);
        if stream.fill_buf().await? != [TLS_HANDSHAKE] {
            return Ok((Box::new(stream), false));
        }
        let mut config = config.clone();
        config.alpn_protocols = protocols(address);
        let mut stream = TlsAcceptor::from(Arc::new(config)).accept(stream).await?;
        stream.write_u8(WELCOME).await?;
        stream.flush().await?;
        let stream: Box<dyn Stream> = match is_encrypted(stream.get_ref().1.alpn_protocol()) {
            true => Box::new(stream),
            false => Box::new(stream.into_inner().0),
        };
        Ok((stream, true))
    }
}

/// Whether a handshake failed over the secret, rather than with the connection.
pub fn is_mismatch(error: &io::Error) -> bool {
    (error.get_ref()).is_some_and(|cause| cause.is::<rustls::Error>())
}

/// The unencrypted protocol is named after the worker's address. So the two ends agree on it only
/// if nothing stands between them that could pass the handshake on and then take over.
fn protocols(worker: SocketAddr) -> Vec<Vec<u8>> {
    let clear = (worker.ip().is_loopback()).then(|| format!("h2c {worker}").into_bytes());
    clear.into_iter().chain([b"h2".to_vec()]).collect()
}

fn is_encrypted(protocol: Option<&[u8]>) -> bool {
    protocol.is_none_or(|protocol| protocol == b"h2")
}

fn configure(secret: &str) -> Result<(ClientConfig, ServerConfig), Box<dyn std::error::Error>> {
    let secret = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    let seed = hmac::sign(&secret, b"Sandbar cluster authority");
    let authority_key = KeyPair::try_from([ED25519_PREFIX, seed.as_ref()].concat())?;
    let mut authority = CertificateParams::default();
    (authority.distinguished_name).push(DnType::CommonName, "Sandbar cluster");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let mut roots = RootCertStore::empty();
    roots.add(authority.self_signed(&authority_key)?.der().clone())?;

    let key = KeyPair::generate()?;
    let mut node = CertificateParams::new([NODE.to_owned()])?;
    node.distinguished_name.push(DnType::CommonName, NODE);
    let certificate = node.signed_by(&key, &Issuer::new(authority, authority_key))?;
    let chain = vec![certificate.der().clone()];
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());

    let (roots, provider) = (Arc::new(roots), Arc::new(default_provider()));
    let client = ClientConfig::builder_with_provider(Arc::clone(&provider))
        .with_protocol_versions(&[&TLS13])?
        .with_root_certificates(Arc::clone(&roots))
        .with_client_auth_cert(chain.clone(), key.clone_key())?;
    let callers = WebPkiClientVerifier::builder_with_provider(roots, Arc::clone(&provider));
    let mut server = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(callers.build()?)
        .with_single_cert(chain, key)?;
    // Connections last long, so each may as well prove itself afresh.
    server.send_tls13_tickets = 0;
    Ok((client, server))
}
