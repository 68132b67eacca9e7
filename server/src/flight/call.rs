//! One call: who makes it, and the Flight SQL command that it carries.

use std::sync::Arc;

use arrow_flight::sql::{Any, Command, DoPutPreparedStatementResult, DoPutUpdateResult};
use arrow_flight::{
    FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, SchemaResult, Ticket,
};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use sandbar_common::{Error, Result, bail, error};
use sandbar_engine::Session;
use tonic::metadata::{KeyRef, MetadataMap};
use tonic::{Request, Streaming};

use super::connection::{Connection, SessionKey};
use super::encode::{self, schema_bytes};
use super::handles::{new_handle, owned};
use super::statement::{Answer, Prepared, Updated, WriteOptions};
use super::tickets::Messages;
use super::{abilities, ingest, malformed, metadata, unsupported, upload};
use crate::login::Identity;
use crate::net::Busy;

const DEFAULT_USER: &str = "sandbar";

pub struct Call {
    pub connection: Arc<Connection>,
    headers: MetadataMap,
    identity: Option<Identity>,
    _busy: Busy,
}

impl Call {
    pub async fn open<T>(request: Request<T>) -> Result<(Self, T)> {
        let (headers, mut extensions, message) = request.into_parts();
        let connection: Option<Arc<Connection>> = extensions.remove();
        let connection = connection.ok_or_else(|| error!(Internal, "No connection"))?;
        if headers.contains_key("origin") {
            bail!(PermissionDenied, "A web page cannot call Flight SQL");
        }
        let _busy = connection.peer.busy();
        let authorization = headers.get("authorization").map(|it| it.as_encoded_bytes());
        let logins = &connection.context.logins;
        let identity = logins.authenticate(&connection.peer, authorization).await?;
        Ok((
            Self {
                connection,
                headers,
                identity,
                _busy,
            },
            message,
        ))
    }

    /// Without logins, a driver that was given a password still insists on a token.
    pub fn token(&self) -> String {
        match &self.identity {
            Some(identity) => self.connection.context.logins.session_token(identity),
            None => "anonymous".to_owned(),
        }
    }

    /// Who has proved their name.
    fn login(&self) -> Option<&str> {
        let is_proved = self.connection.context.logins.are_required();
        let identity = self.identity.as_ref().filter(|_| is_proved);
        identity.map(|it| it.user.as_str())
    }

    /// What the caller's `handle` is stored under.
    pub fn key(&self, handle: &[u8]) -> Bytes {
        owned(self.login().unwrap_or_default(), handle)
    }

    /// The last of several, since ADBC adds a value each time that an option is set.
    fn header(&self, name: &str) -> Result<Option<&str>> {
        let value = self.headers.get_all(name).iter().next_back();
        let value = value.filter(|value| !value.is_empty());
        let text = value.map(|value| str::from_utf8(value.as_encoded_bytes()));
        text.transpose()
            .map_err(|_| error!(InvalidArguments, "The header '{name}' is not UTF-8"))
    }

    /// From headers, which ADBC can set for one statement, as it cannot set ingest options.
    fn write_options(&self) -> Result<WriteOptions> {
        let mut options = Vec::new();
        for key in self.headers.keys() {
            if let KeyRef::Ascii(key) = key
                && let Some(name) = Session::app_variable(key.as_str())
                && let Some(value) = self.header(key.as_str())?
            {
                options.push((name.to_owned(), value.to_owned()));
            }
        }
        Ok(options)
    }

    pub fn session_key(&self) -> Result<SessionKey> {
        let named = self.identity.as_ref().map(|it| it.user.as_str());
        let user = self.header("user")?.or(named).unwrap_or(DEFAULT_USER);
        if let Some(login) = self.login() {
            let access = self.connection.context.engine.access();
            access.ensure_may_impersonate(login, user)?;
        }
        Ok(SessionKey {
            owner: self.login().unwrap_or_default().to_owned(),
            user: user.to_owned(),
            catalog: self.header("catalog")?.map(Into::into),
            schema: self.header("schema")?.map(Into::into),
        })
    }

    pub fn session(&self) -> Result<Arc<Session>> {
        let source = self.header("user-agent").unwrap_or_default();
        self.connection.session(self.session_key()?, source)
    }

    fn prepared(&self, handle: &[u8]) -> Result<Arc<Prepared>> {
        // The right to act as the statement's user may have been taken away.
        self.session_key()?;
        self.connection.prepared.get(&self.key(handle)).ok_or_else(|| {
            error!(
                NotFound,
                "The prepared statement is closed, has expired, or belongs to another connection or user"
            )
        })
    }

    /// The statement behind either of the two query commands.
    fn statement(&self, command: Command) -> Result<Arc<Prepared>> {
        match command {
            Command::CommandStatementQuery(command) => {
                ensure_no_transaction(&command.transaction_id)?;
                Ok(Arc::new(Prepared::new(self.session()?, &command.query)?))
            }
            Command::CommandPreparedStatementQuery(command) => {
                self.prepared(&command.prepared_statement_handle)
            }
            other => Err(unsupported_command(other)),
        }
    }

    async fn answer(&self, command: Command) -> Result<Answer> {
        Ok(Answer::from(match command {
            Command::CommandGetSqlInfo(command) => abilities::sql_info(command)?,
            Command::CommandGetXdbcTypeInfo(command) => abilities::type_info(command)?,
            Command::CommandGetTableTypes(command) => metadata::table_types(command)?,
            Command::CommandGetCatalogs(command) => {
                metadata::catalogs(&self.session()?, command).await?
            }
            Command::CommandGetDbSchemas(command) => {
                metadata::schemas(&self.session()?, command).await?
            }
            Command::CommandGetTables(command) => {
                metadata::tables(&self.session()?, command).await?
            }
            Command::CommandGetPrimaryKeys(_) => metadata::primary_keys(),
            Command::CommandGetExportedKeys(_)
            | Command::CommandGetImportedKeys(_)
            | Command::CommandGetCrossReference(_) => metadata::foreign_keys(),
            other => return self.statement(other)?.query(self.write_options()?).await,
        }))
    }

    pub async fn query(&self, descriptor: FlightDescriptor) -> Result<FlightInfo> {
        let answer = self.answer(command(&descriptor)?).await?;
        let info = FlightInfo::new().try_with_schema(&answer.schema)?;
        let info = info.with_app_metadata(answer.notice.unwrap_or_default());
        let (ticket, messages) = (
            new_handle(),
            encode::messages(answer.schema, answer.batches),
        );
        self.connection.tickets.issue(self.key(&ticket), messages);
        // An endpoint without a location is fetched on this connection, where its ticket is.
        let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(ticket));
        Ok(info
            .with_descriptor(descriptor)
            .with_endpoint(endpoint)
            .with_ordered(true))
    }

    pub fn fetch(self, ticket: &[u8]) -> Result<Messages> {
        let messages = self.connection.tickets.redeem(self.key(ticket))?;
        let busy = self._busy;
        let messages = messages.inspect(move |_| {
            let _until_the_stream_is_dropped = &busy;
        });
        Ok(messages.boxed())
    }

    pub async fn describe(&self, descriptor: &FlightDescriptor) -> Result<SchemaResult> {
        let schema = match command(descriptor)? {
            it
            @ (Command::CommandStatementQuery(_) | Command::CommandPreparedStatementQuery(_)) => {
                self.statement(it)?.describe().await?.columns
            }
            listing => self.answer(listing).await?.schema,
        };
        Ok(SchemaResult {
            schema: schema_bytes(&schema)?,
        })
    }

    /// Binds parameters, or runs an update or an ingest, and returns the encoded result with any
    /// notice.
    pub async fn put(&self, messages: Streaming<FlightData>) -> Result<(Vec<u8>, Option<String>)> {
        let mut messages = messages.map_err(|status| malformed(status.message()));
        let first = messages.try_next().await?.unwrap_or_default();
        let descriptor = first.flight_descriptor.as_ref();
        let command = command(descriptor.ok_or_else(|| malformed("it has no descriptor"))?)?;
        let messages = stream::iter([Ok(first)]).chain(messages);
        let options = self.write_options()?;
        let Updated { count, notice } = match command {
            Command::CommandStatementUpdate(command) => {
                ensure_no_transaction(&command.transaction_id)?;
                let prepared = Prepared::new(self.session()?, &command.query)?;
                prepared.update(Vec::new(), options).await?
            }
            Command::CommandPreparedStatementUpdate(command) => {
                let prepared = self.prepared(&command.prepared_statement_handle)?;
                let parameters = upload::parameters(messages).await?;
                prepared.update(parameters, options).await?
            }
            Command::CommandStatementIngest(command) => {
                ensure_no_transaction(&command.transaction_id)?;
                let rows = upload::open(messages).await?;
                let rows = rows.ok_or_else(|| malformed("the rows have no schema"))?;
                Updated::of(ingest::run(&self.session()?, command, options, rows).await?).await?
            }
            Command::CommandPreparedStatementQuery(command) => {
                let prepared = self.prepared(&command.prepared_statement_handle)?;
                prepared.bind(upload::parameters(messages).await?);
                let prepared_statement_handle = Some(command.prepared_statement_handle);
                let result = DoPutPreparedStatementResult {
                    prepared_statement_handle,
                };
                return Ok((result.encode_to_vec(), None));
            }
            other => return Err(unsupported_command(other)),
        };
        let record_count = count as i64;
        Ok((DoPutUpdateResult { record_count }.encode_to_vec(), notice))
    }
}

/// We issue no ids: a transaction is the session's, from SQL's `BEGIN`.
pub fn ensure_no_transaction(id: &Option<Bytes>) -> Result<()> {
    if id.as_ref().is_some_and(|id| !id.is_empty()) {
        bail!(
            UnknownTransaction,
            "There is no transaction with this id. Run BEGIN to start one"
        );
    }
    Ok(())
}

fn command(descriptor: &FlightDescriptor) -> Result<Command> {
    Command::try_from(Any::decode(descriptor.cmd.clone()).map_err(malformed)?).map_err(malformed)
}

fn unsupported_command(command: Command) -> Error {
    let type_url = command.into_any().type_url;
    let name = type_url.rsplit('.').next().unwrap_or_default();
    unsupported(&format!("In this call, the command '{name}'"))
}
