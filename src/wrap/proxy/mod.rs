//! The socket that `jobrun wrap` puts in front of an engine.
//!
//! It passes the whole Engine API through. Only the few requests in [`Call`] are read, and a [`Session`] deals with them.

mod card_containers;
mod card_finder;
mod card_request;
mod json;
mod relay;
mod rewrite;
mod session;
#[cfg(test)]
mod tests;

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use http::StatusCode;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use relay::{Client, Refusal, Relay, Response};
use session::Call;
pub use session::Session;
use tokio::net::UnixStream;
use tokio_util::task::AbortOnDropHandle;

use super::{directory::Socket, settings::WrapSettings};
use crate::engine::transport;

pub struct EngineProxy {
    shared: Arc<Shared>,
    _accepting: AbortOnDropHandle<()>,
}

struct Shared {
    relay: Relay,
    /// Absent between the jobs of an agent.
    session: Mutex<Option<Arc<Session>>>,
}

impl EngineProxy {
    /// Fails only if the engine's address cannot be used. The engine itself may come and go.
    pub fn start(socket: Socket, settings: &WrapSettings) -> Result<Self, String> {
        let transport = transport::open(&settings.endpoint, settings.config.limits.idle, &settings.environment)?;
        let relay = Relay { transport, address: settings.endpoint.address.clone() };
        let shared = Arc::new(Shared { relay, session: Mutex::default() });
        Ok(Self { _accepting: AbortOnDropHandle::new(tokio::spawn(accept(socket, shared.clone()))), shared })
    }

    /// What clients make from now on belongs to this session's run.
    pub fn set_session(&self, session: Option<Arc<Session>>) {
        *self.shared.session.lock().unwrap() = session;
    }
}

async fn accept(mut socket: Socket, shared: Arc<Shared>) {
    loop {
        tokio::spawn(serve(socket.accept().await, shared.clone()));
    }
}

async fn serve(stream: UnixStream, shared: Arc<Shared>) {
    let Ok(client) = Client::of(&stream).map(Arc::new) else { return };
    let service = service_fn(|request| async {
        Ok::<_, Infallible>(shared.answer(request, &client).await.unwrap_or_else(Refusal::into_response))
    });
    let mut builder = http1::Builder::new();
    builder.half_close(true).title_case_headers(true).auto_date_header(false);
    tokio::select! {
        _ = builder.serve_connection(TokioIo::new(stream), service).with_upgrades() => {}
        () = client.hung_up() => {}
    }
}

impl Shared {
    async fn answer(&self, request: http::Request<Incoming>, client: &Arc<Client>) -> Result<Response, Refusal> {
        let Some(call) = Call::of(request.method(), request.uri().path()) else {
            return self.relay.stream(request, client).await;
        };
        let session = self.session.lock().unwrap().clone();
        match session {
            Some(session) => session.answer(call, request, self.relay.clone(), client).await,
            None if call.makes_something() => {
                Err(Refusal::new(StatusCode::FORBIDDEN, "no job is running, so nothing would clean this up"))
            }
            None => self.relay.stream(request, client).await,
        }
    }
}
