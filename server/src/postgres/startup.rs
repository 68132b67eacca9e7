//! The opening of a connection, which either starts a session or cancels another's statement.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use pgwire::messages::startup::{
    Authentication, BackendKeyData, NegotiateProtocolVersion, ParameterStatus, SecretKey, Startup,
};
use sandbar_common::{ErrorCode, bail};
use sandbar_engine::{Client, Engine, Session, SessionOptions};
use tokio::io::AsyncWriteExt;

use super::authenticate::{authenticate, read_body, send};
use super::connection::Connection;
use super::failure::Result;
use super::request::violation;
use super::wire::Wire;
use crate::context::Context;
use crate::login::Identity;
use crate::net::Socket;

// What a first message can have in place of a protocol version.
const CANCEL_REQUEST: u32 = 80_877_102;
const TLS_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;

/// The setting by which a client says that its password is a JWT.
const TOKEN_SETTING: (&str, &str) = ("authentication", "jwt");

/// Sessions, by the process id and secret that their clients were given.
#[derive(Default)]
pub struct CancelKeys(Mutex<HashMap<(i32, i32), Arc<Session>>>);

/// Keeps a session in [`CancelKeys`] until dropped.
pub struct CancelKey<'a> {
    keys: &'a CancelKeys,
    key: (i32, i32),
}

impl CancelKeys {
    fn register(&self, session: Arc<Session>) -> CancelKey<'_> {
        loop {
            let key = (session.client.pid, rand::random());
            if let Entry::Vacant(entry) = self.0.lock().entry(key) {
                entry.insert(session);
                return CancelKey { keys: self, key };
            }
        }
    }

    fn cancel(&self, key: (i32, i32)) {
        if let Some(session) = self.0.lock().get(&key) {
            session.cancel();
        }
    }
}

impl Drop for CancelKey<'_> {
    fn drop(&mut self) {
        self.keys.0.lock().remove(&self.key);
    }
}

/// `None` if the connection has already ended: it was refused, or it only came to cancel.
pub async fn log_in<'a>(
    mut socket: Socket,
    context: &Context,
    cancel_keys: &'a CancelKeys,
) -> Option<(Connection, Identity, CancelKey<'a>)> {
    let mut requests = vec![TLS_REQUEST, GSS_REQUEST];
    let accepted = loop {
        let message = match read_body(&mut socket).await {
            Ok(message) => message,
            Err(failure) => break Err(failure),
        };
        let mut body = &message[..];
        let code = body.try_get_u32().unwrap_or_default();
        if code == CANCEL_REQUEST {
            cancel_keys.cancel((body.try_get_i32().ok()?, body.try_get_i32().ok()?));
            return None;
        } else if !requests.contains(&code) {
            break accept(&mut socket, code, body, context).await;
        }
        requests.retain(|request| *request != code);
        if code == TLS_REQUEST && socket.can_start_tls() {
            socket.write_all(b"S").await.ok()?;
            socket = socket.start_tls().await.ok()?;
        } else {
            socket.write_all(b"N").await.ok()?;
        }
    };
    let mut wire = Wire::new(socket, BytesMut::new());
    let welcomed = accepted.and_then(|(session, identity)| {
        let key = cancel_keys.register(session.clone());
        welcome(&mut wire, &identity, &key)?;
        Ok((session, identity, key))
    });
    match welcomed {
        Ok((session, identity, key)) => Some((Connection::new(wire, session), identity, key)),
        Err(failure) => {
            wire.close(failure).await;
            None
        }
    }
}

async fn accept(
    socket: &mut Socket,
    version: u32,
    body: &[u8],
    context: &Context,
) -> Result<(Arc<Session>, Identity)> {
    let (major, minor) = (version >> 16, version & 0xffff);
    let parameters = parameters(body).filter(|_| major == 3);
    let (extensions, mut parameters): (BTreeMap<_, _>, BTreeMap<_, _>) = parameters
        .ok_or_else(|| violation("Expected the startup message of Postgres protocol version 3"))?
        .into_iter()
        .partition(|(name, _)| name.starts_with("_pq_."));
    if minor > 0 || !extensions.is_empty() {
        let unsupported = extensions.into_keys().collect();
        let offer = NegotiateProtocolVersion::new(Startup::PROTOCOL_VERSION_3_0, unsupported);
        send(socket, offer).await?;
    }
    let mut take = |name| parameters.remove(name).filter(|value| !value.is_empty());
    let user = take("user").ok_or_else(|| violation("The startup message names no user"))?;
    let database = take("database");
    let mut settings = command_line_settings(&take("options").unwrap_or_default())?;
    settings.extend(parameters);
    let tokens = settings.extract_if(.., |(name, value)| (&**name, &**value) == TOKEN_SETTING);
    let has_token = tokens.count() > 0;

    let identity = authenticate(socket, &context.logins, &user, has_token).await?;
    socket.peer().seat()?;
    send(socket, Authentication::Ok).await?;
    let address = socket.peer().address;
    let session = open_session(&context.engine, user, database, settings, address)?;
    Ok((session, identity))
}

/// Names and values, each ended by a NUL, and then one more NUL.
fn parameters(body: &[u8]) -> Option<Vec<(String, String)>> {
    let text = String::from_utf8_lossy(body.strip_suffix(b"\0")?);
    let words = Vec::from_iter(text.split_terminator('\0').map(str::to_owned));
    let (pairs, rest) = words.as_chunks::<2>();
    rest.is_empty()
        .then(|| pairs.iter().cloned().map(Into::into).collect())
}

fn welcome(wire: &mut Wire, identity: &Identity, key: &CancelKey) -> Result<()> {
    let name = "session_authorization".to_owned();
    wire.send(ParameterStatus::new(name, identity.user.clone()))?;
    let (process, secret) = key.key;
    wire.send(BackendKeyData::new(process, SecretKey::I32(secret)))
}

fn open_session(
    engine: &Arc<Engine>,
    user: String,
    database: Option<String>,
    settings: Vec<(String, String)>,
    address: SocketAddr,
) -> Result<Arc<Session>> {
    let program = settings
        .iter()
        .rfind(|(name, _)| name == "application_name");
    let open = |catalog| {
        engine.session(SessionOptions {
            user: user.clone(),
            catalog,
            schema: None,
            client: Client {
                protocol: "postgres",
                source: program.map(|(_, value)| value.clone()),
                address: Some(address),
                ..Client::default()
            },
        })
    };
    let session = match open(database.clone()) {
        // A client that was given no database sends the user's name for it.
        Err(error)
            if error.code() == ErrorCode::CatalogNotFound && database.as_ref() == Some(&user) =>
        {
            open(None)?
        }
        opened => opened?,
    };
    for (name, value) in &settings {
        session.set(name, value)?;
    }
    Ok(session)
}

/// The settings in `-c name=value --name=value`, where a backslash escapes a space.
fn command_line_settings(options: &str) -> Result<Vec<(String, String)>> {
    let mut words = vec![String::new()];
    let mut characters = options.chars();
    while let Some(character) = characters.next() {
        match (character, words.last_mut()) {
            ('\\', Some(word)) => word.extend(characters.next()),
            (_, Some(word)) if !character.is_ascii_whitespace() => word.push(character),
            _ => words.push(String::new()),
        }
    }
    let settings = words
        .iter()
        .filter(|word| !matches!(word.as_str(), "" | "-c"));
    settings
        .map(|word| {
            let setting = word
                .strip_prefix("-c")
                .or(word.strip_prefix("--"))
                .unwrap_or(word);
            let Some((name, value)) = setting.split_once('=') else {
                bail!(
                    InvalidSessionProperty,
                    "Expected -c name=value in options, not '{word}'"
                );
            };
            Ok((name.replace('-', "_"), value.to_owned()))
        })
        .collect()
}
