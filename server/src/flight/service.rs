//! The Flight calls, and the Flight SQL commands that they carry.

use std::sync::Arc;

use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::{
    ActionClosePreparedStatementRequest, ActionCreatePreparedStatementRequest,
    ActionCreatePreparedStatementResult, Any, Command, DoPutPreparedStatementResult,
    DoPutUpdateResult, ProstMessageExt,
};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo,
    HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use sandbar_common::{Error, Result, error};
use sandbar_engine::Session;
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Request, Response, Status, Streaming};

use super::connection::Connection;
use super::encode::{self, schema_bytes};
use super::handles::new_handle;
use super::statement::Prepared;
use super::{malformed, metadata, parameters, status};

const CREATE_PREPARED_STATEMENT: &str = "CreatePreparedStatement";
const CLOSE_PREPARED_STATEMENT: &str = "ClosePreparedStatement";

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub struct Service;

#[async_trait::async_trait]
impl FlightService for Service {
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoGetStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    /// There are no logins, but a driver that was given a password insists on a token.
    async fn handshake(
        &self,
        _: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<Self::HandshakeStream> {
        let mut response = Response::new(replies([HandshakeResponse::default()]));
        let token = MetadataValue::from_static("Bearer anonymous");
        response.metadata_mut().insert("authorization", token);
        Ok(response)
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        let (call, descriptor) = Call::open(request)?;
        reply(call.query(descriptor).await)
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        let (call, descriptor) = Call::open(request)?;
        reply(call.describe(&descriptor).await)
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let (call, Ticket { ticket }) = Call::open(request)?;
        let messages = call.connection.tickets.redeem(&ticket);
        reply(messages.map(|messages| messages.map_err(status).boxed()))
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        let (call, upload) = Call::open(request)?;
        let app_metadata = call.put(upload).await.map_err(status)?.into();
        reply(Ok(replies([PutResult { app_metadata }])))
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let (call, action) = Call::open(request)?;
        reply(call.act(action).await.map(replies))
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        let actions =
            [CREATE_PREPARED_STATEMENT, CLOSE_PREPARED_STATEMENT].map(|name| ActionType {
                r#type: name.to_owned(),
                description: String::new(),
            });
        reply(Ok(replies(actions)))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        reply(Err(unsupported("ListFlights")))
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        reply(Err(unsupported("PollFlightInfo")))
    }

    async fn do_exchange(
        &self,
        _: Request<Streaming<FlightData>>,
    ) -> Reply<Self::DoExchangeStream> {
        reply(Err(unsupported("DoExchange")))
    }
}

/// Who is calling.
struct Call {
    connection: Arc<Connection>,
    headers: MetadataMap,
}

impl Call {
    fn open<T>(request: Request<T>) -> Result<(Self, T), Status> {
        let (headers, mut extensions, message) = request.into_parts();
        let connection = extensions
            .remove()
            .ok_or_else(|| Status::internal("No connection"))?;
        Ok((
            Self {
                connection,
                headers,
            },
            message,
        ))
    }

    fn session(&self) -> Result<Arc<Session>> {
        self.connection.session(&self.headers)
    }

    fn prepared(&self, handle: &[u8]) -> Result<Arc<Prepared>> {
        self.connection.prepared.get(handle).ok_or_else(|| {
            error!(
                NotFound,
                "The prepared statement is closed, has expired, or belongs to another connection"
            )
        })
    }

    /// The statement behind either of the two query commands.
    fn statement(&self, command: Command) -> Result<Arc<Prepared>> {
        match command {
            Command::CommandStatementQuery(command) => {
                Ok(Arc::new(Prepared::new(self.session()?, &command.query)?))
            }
            Command::CommandPreparedStatementQuery(command) => {
                self.prepared(&command.prepared_statement_handle)
            }
            other => Err(unsupported_command(other)),
        }
    }

    async fn query(&self, descriptor: FlightDescriptor) -> Result<FlightInfo> {
        let answer = match command(&descriptor)? {
            Command::CommandGetSqlInfo(command) => metadata::sql_info(command)?.into(),
            Command::CommandGetTableTypes(command) => metadata::table_types(command)?.into(),
            Command::CommandGetCatalogs(command) => {
                metadata::catalogs(&self.session()?, command).await?.into()
            }
            Command::CommandGetDbSchemas(command) => {
                metadata::schemas(&self.session()?, command).await?.into()
            }
            Command::CommandGetTables(command) => {
                metadata::tables(&self.session()?, command).await?.into()
            }
            other => self.statement(other)?.query().await?,
        };
        let info = FlightInfo::new().try_with_schema(&answer.schema)?;
        let ticket = self
            .connection
            .tickets
            .issue(encode::messages(answer.schema, answer.batches));
        // An endpoint without a location is fetched on this connection, where its ticket is.
        let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(ticket));
        Ok(info
            .with_descriptor(descriptor)
            .with_endpoint(endpoint)
            .with_ordered(true))
    }

    async fn describe(&self, descriptor: &FlightDescriptor) -> Result<SchemaResult> {
        let schemas = self.statement(command(descriptor)?)?.describe().await?;
        Ok(SchemaResult {
            schema: schema_bytes(&schemas.columns)?,
        })
    }

    /// Binds parameters or runs an update, and returns the encoded result.
    async fn put(&self, mut upload: Streaming<FlightData>) -> Result<Vec<u8>> {
        let first = upload
            .message()
            .await
            .map_err(malformed)?
            .unwrap_or_default();
        let descriptor = first.flight_descriptor.as_ref();
        let count = match command(descriptor.ok_or_else(|| malformed("it has no descriptor"))?)? {
            Command::CommandStatementUpdate(command) => {
                Prepared::new(self.session()?, &command.query)?
                    .update(Vec::new())
                    .await?
            }
            Command::CommandPreparedStatementUpdate(command) => {
                let prepared = self.prepared(&command.prepared_statement_handle)?;
                prepared
                    .update(parameters::read(first, upload).await?)
                    .await?
            }
            Command::CommandPreparedStatementQuery(command) => {
                let prepared = self.prepared(&command.prepared_statement_handle)?;
                prepared.bind(parameters::read(first, upload).await?);
                let prepared_statement_handle = Some(command.prepared_statement_handle);
                return Ok(DoPutPreparedStatementResult {
                    prepared_statement_handle,
                }
                .encode_to_vec());
            }
            other => return Err(unsupported_command(other)),
        };
        Ok(DoPutUpdateResult {
            record_count: count as i64,
        }
        .encode_to_vec())
    }

    async fn act(&self, action: Action) -> Result<Option<arrow_flight::Result>> {
        match action.r#type.as_str() {
            CREATE_PREPARED_STATEMENT => {
                let request: ActionCreatePreparedStatementRequest = unpack(&action)?;
                let prepared = Prepared::new(self.session()?, &request.query)?;
                let schemas = prepared.describe().await?;
                let handle = new_handle();
                let result = ActionCreatePreparedStatementResult {
                    prepared_statement_handle: handle.clone(),
                    dataset_schema: schema_bytes(&schemas.columns)?,
                    parameter_schema: schema_bytes(&schemas.parameters)?,
                };
                self.connection.prepared.insert(handle, Arc::new(prepared));
                Ok(Some(arrow_flight::Result::new(
                    result.as_any().encode_to_vec(),
                )))
            }
            CLOSE_PREPARED_STATEMENT => {
                let request: ActionClosePreparedStatementRequest = unpack(&action)?;
                self.connection
                    .prepared
                    .remove(&request.prepared_statement_handle);
                Ok(None)
            }
            other => Err(unsupported(other)),
        }
    }
}

fn command(descriptor: &FlightDescriptor) -> Result<Command> {
    Command::try_from(Any::decode(descriptor.cmd.clone()).map_err(malformed)?).map_err(malformed)
}

fn unpack<T: ProstMessageExt>(action: &Action) -> Result<T> {
    let body = Any::decode(action.body.clone()).map_err(malformed)?;
    body.unpack()
        .map_err(malformed)?
        .ok_or_else(|| malformed("the body is another action's"))
}

fn reply<T>(result: Result<T>) -> Reply<T> {
    result.map(Response::new).map_err(status)
}

fn replies<T: Send + 'static>(
    items: impl IntoIterator<Item = T, IntoIter: Send + 'static>,
) -> Replies<T> {
    stream::iter(items.into_iter().map(Ok)).boxed()
}

fn unsupported(what: &str) -> Error {
    error!(NotSupported, "{what} is not supported")
}

fn unsupported_command(command: Command) -> Error {
    let type_url = command.into_any().type_url;
    let name = type_url.rsplit('.').next().unwrap_or_default();
    unsupported(&format!("In this call, the command '{name}'"))
}
