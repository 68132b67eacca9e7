//! Trino's client protocol, on the HTTP port.
//!
//! A client posts a statement with its session in [`headers`], and follows each reply's `nextUri`
//! until there is none. [`submission`] hands it to the engine, [`statements`] keeps the client's
//! place, [`run`] makes the pages, and [`results`] the replies.

mod commands;
mod failure;
mod headers;
mod query_info;
mod results;
mod run;
mod statements;
mod submission;
mod transactions;
mod types;
mod values;

use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Extension, Router};
use bytes::Bytes;
use sandbar_common::{Result, bail, error};
use sandbar_engine::{Client, SessionOptions};
use subtle::ConstantTimeEq;

use crate::context::Context;
use crate::http::Caller;
use failure::Refusal;
use headers::Sent;
use results::Reply;
use run::Page;
use statements::{Statements, Submitted};
use submission::Admitted;
use transactions::Transactions;

const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

struct Service {
    context: Arc<Context>,
    statements: Statements,
    transactions: Transactions,
}

/// The id of a statement, its secret, and the number of a page.
type PagePath = Path<(String, String, u64)>;

pub fn routes(context: &Arc<Context>) -> Router {
    let service = Arc::new(Service {
        context: Arc::clone(context),
        statements: Statements::default(),
        transactions: Transactions::default(),
    });
    tokio::spawn(sweep(Arc::downgrade(&service)));
    Router::new()
        // Drivers test a connection, and its login, with HEAD.
        .route("/v1/statement", post(submit).head(async || StatusCode::OK))
        .route(
            "/v1/statement/executing/{id}/{secret}/{number}",
            get(page).head(heartbeat).delete(cancel),
        )
        .route(
            "/v1/query/{id}",
            get(query_info::describe).delete(query_info::cancel),
        )
        .with_state(service)
}

async fn sweep(service: Weak<Service>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let Some(service) = service.upgrade() else {
            return;
        };
        let timeout = service.context.settings.network.client_timeout;
        service.statements.expire(timeout).await;
        service.transactions.expire(timeout);
    }
}

async fn submit(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Reply, Refusal> {
    let user = service.user(&caller, &headers)?;
    let sent = Sent::read(&headers)?;
    let bytes = body.len() + headers.values().map(|it| it.len()).sum::<usize>();
    let text = str::from_utf8(&body);
    let text = text.map_err(|_| error!(ProtocolViolation, "The statement is not UTF-8"))?;
    let client = Client {
        protocol: "trino",
        source: sent.source.clone(),
        address: Some(caller.address),
        takes_every_type: true,
        carries_session: true,
        ..Client::default()
    };
    let options = SessionOptions {
        user: user.clone(),
        client,
        ..SessionOptions::default()
    };
    let base_url = &caller.base_url;
    Ok(match submission::admit(&service, options, sent, text)? {
        Admitted::Refused(query, error) => {
            Reply::new(&query, None, Page::failed(error), "", base_url)
        }
        Admitted::Waiting(waiting) => {
            let statement = Arc::new(Submitted::new(waiting, user, caller.user, bytes));
            let unread = service.context.shutdown.unread.token();
            service.statements.insert(Arc::clone(&statement), unread);
            let first = statement.page_uri(1, base_url);
            Reply::new(&statement.query, None, Page::default(), &first, base_url)
        }
    })
}

async fn page(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    Path((id, secret, number)): PagePath,
    headers: HeaderMap,
) -> Result<Reply, Refusal> {
    let statement = service.statement(&id, &secret, &caller, &headers)?;
    let page = service
        .statements
        .page(&statement, number, &caller.base_url);
    Ok(page.await?)
}

/// A client that is busy with its rows says that it is still there.
async fn heartbeat(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    Path((id, secret, _)): PagePath,
    headers: HeaderMap,
) -> Result<(), Refusal> {
    service.statement(&id, &secret, &caller, &headers)?.touch();
    Ok(())
}

async fn cancel(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    Path((id, secret, _)): PagePath,
    headers: HeaderMap,
) -> StatusCode {
    // Clients cancel whatever they close, and a statement that is gone needs nothing.
    if let Ok(statement) = service.statement(&id, &secret, &caller, &headers) {
        service.cancel(&statement).await;
    }
    StatusCode::NO_CONTENT
}

impl Service {
    /// Who a request acts as. One who has logged in needs the right to name another user.
    fn user(&self, caller: &Caller, headers: &HeaderMap) -> Result<String> {
        let (login, named) = (caller.user.as_deref(), headers::user(headers)?);
        let Some(user) = named.or(login) else {
            bail!(
                AuthenticationFailed,
                "Basic authentication or X-Trino-User must be sent"
            );
        };
        if let Some(login) = login.filter(|_| self.context.logins.are_required()) {
            let access = self.context.engine.access();
            access.ensure_may_impersonate(login, user)?;
        }
        Ok(user.to_owned())
    }

    /// A statement is its sender's alone. To others it looks like none.
    fn statement(
        &self,
        id: &str,
        secret: &str,
        caller: &Caller,
        headers: &HeaderMap,
    ) -> Result<Arc<Submitted>> {
        let named = headers::user(headers)?;
        let found = self.statements.get(id).filter(|statement| {
            let is_sender = match self.context.logins.are_required() {
                true => statement.login == caller.user,
                // Some clients name their user only in the POST.
                false => named.is_none_or(|user| user == statement.user),
            };
            is_sender && statement.secret.as_bytes().ct_eq(secret.as_bytes()).into()
        });
        found.ok_or_else(|| error!(NotFound, "Query not found. It may have expired"))
    }

    async fn cancel(&self, statement: &Submitted) {
        let reason = error!(UserCanceled, "Query was canceled");
        self.statements.stop(statement, reason).await;
    }
}
