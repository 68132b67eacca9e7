//! Flight's gRPC methods.

use arrow_flight::flight_service_server::FlightService;
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo,
    HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use sandbar_common::{Result, error};
use tonic::{Request, Response, Status, Streaming};

use super::call::Call;
use super::{actions, status, unsupported};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

const NOTICE_HEADER: &str = "sandbar-notice";
/// A header is ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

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

    /// Trades a password for a token.
    async fn handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<Self::HandshakeStream> {
        let (call, _) = Call::open(request).await.map_err(status)?;
        let token = format!("Bearer {}", call.token()).parse();
        let token = token.map_err(|_| status(error!(Internal, "The token is not ASCII")))?;
        let mut response = Response::new(replies([HandshakeResponse::default()]));
        response.metadata_mut().insert("authorization", token);
        Ok(response)
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        let (call, descriptor) = Call::open(request).await.map_err(status)?;
        reply(call.query(descriptor).await)
    }

    /// A result has one endpoint, which is known at once.
    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<PollInfo> {
        let info = self.get_flight_info(request).await?;
        Ok(info.map(|info| PollInfo::new().with_info(info)))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        let (call, descriptor) = Call::open(request).await.map_err(status)?;
        reply(call.describe(&descriptor).await)
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let (call, Ticket { ticket }) = Call::open(request).await.map_err(status)?;
        reply(call.fetch(&ticket).map(|it| it.map_err(status).boxed()))
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        let (call, upload) = Call::open(request).await.map_err(status)?;
        let (result, notice) = call.put(upload).await.map_err(status)?;
        let app_metadata = result.into();
        let mut response = Response::new(replies([PutResult { app_metadata }]));
        let notice = notice.map(|text| percent_encode(text.as_bytes(), ESCAPED).to_string());
        if let Some(notice) = notice.and_then(|text| text.parse().ok()) {
            response.metadata_mut().insert(NOTICE_HEADER, notice);
        }
        Ok(response)
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let (call, action) = Call::open(request).await.map_err(status)?;
        let body = call.act(action).await;
        reply(body.map(|body| replies(body.map(arrow_flight::Result::new))))
    }

    async fn list_actions(&self, request: Request<Empty>) -> Reply<Self::ListActionsStream> {
        Call::open(request).await.map_err(status)?;
        reply(Ok(replies(actions::NAMES.map(|name| ActionType {
            r#type: name.to_owned(),
            description: String::new(),
        }))))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        reply(Err(unsupported("ListFlights")))
    }

    async fn do_exchange(
        &self,
        _: Request<Streaming<FlightData>>,
    ) -> Reply<Self::DoExchangeStream> {
        reply(Err(unsupported("DoExchange")))
    }
}

fn reply<T>(result: Result<T>) -> Reply<T> {
    result.map(Response::new).map_err(status)
}

fn replies<T: Send + 'static>(
    items: impl IntoIterator<Item = T, IntoIter: Send + 'static>,
) -> Replies<T> {
    stream::iter(items.into_iter().map(Ok)).boxed()
}
