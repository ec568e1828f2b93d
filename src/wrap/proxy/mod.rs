//! The socket that `jobrun wrap` puts in front of an engine.
//!
//! It passes the whole Engine API through. A [`Session`] deals with the calls that name, list or make something.

mod call;
mod cards;
mod client;
mod containers;
mod filters;
mod json;
mod lines;
mod message;
mod namespace;
mod relay;
mod routes;
mod session;
mod takeover;
mod turns;

use std::{
    convert::Infallible,
    os::unix::fs::MetadataExt,
    sync::{Arc, Mutex, atomic::Ordering},
};

use call::Call;
use client::Client;
use http::StatusCode;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use message::{Refusal, Request};
pub use namespace::Sockets;
use relay::Relay;
pub use session::Session;
use takeover::Answer;
use tokio::{net::UnixStream, sync::mpsc, task::JoinSet};

use super::{
    directory::{Access, PrivateDirectory, Socket},
    settings::WrapSettings,
};
use crate::{
    engine::transport,
    model::{Fault, FaultKind},
};

pub struct EngineProxy {
    pub sockets: Sockets,
    shared: Arc<Shared>,
    _accepting: JoinSet<()>,
}

struct Shared {
    relay: Relay,
    /// Absent between the jobs of an agent.
    session: Mutex<Option<Arc<Session>>>,
}

impl EngineProxy {
    /// Fails only if the engine's address cannot be used. The engine itself may come and go.
    pub fn start(directory: &Arc<PrivateDirectory>, settings: &WrapSettings) -> Result<Self, Fault> {
        let address = settings.endpoint.address.clone();
        let transport = transport::open(&settings.endpoint, settings.config.limits.idle, &settings.environment)
            .map_err(|why| FaultKind::Engine.because(format!("cannot reach the engine at {address}: {why}")))?;
        let engines = address.strip_prefix("unix://").and_then(|path| std::fs::metadata(path).ok());
        let as_engines = engines.map(|found| Access { mode: found.mode() & 0o666, group: Some(found.gid()) });
        let own = Socket::listen(directory, "docker.sock", Access::OWNER)?;
        let for_containers = Socket::listen(directory, "mounted.sock", as_engines.unwrap_or(Access::OWNER))?;
        let sockets = Sockets { own: own.path.clone(), for_containers: for_containers.path.clone() };
        let shared = Arc::new(Shared { relay: Relay { transport, address }, session: Mutex::default() });
        let accepting = JoinSet::from_iter([own, for_containers].map(|socket| accept(socket, shared.clone())));
        Ok(Self { sockets, shared, _accepting: accepting })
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
    let Ok(client) = Client::of(&stream) else { return };
    let (sender, mut takeovers) = mpsc::unbounded_channel();
    let service = service_fn(|request| async {
        match shared.answer(request, &client).await {
            Ok(Answer::Reply(reply)) => Ok::<_, Infallible>(reply),
            Ok(Answer::Takeover(takeover)) => {
                sender.send(takeover).ok();
                std::future::pending().await
            }
            Err(refusal) => Ok(refusal.into_reply()),
        }
    });
    let mut builder = http1::Builder::new();
    builder.half_close(true).title_case_headers(true).auto_date_header(false);
    let mut connection = builder.serve_connection(TokioIo::new(stream), service);
    let takeover = tokio::select! {
        _ = &mut connection => return,
        () = client.hung_up() => return,
        Some(takeover) = takeovers.recv() => takeover,
    };
    let http1::Parts { io, read_buf, .. } = connection.into_parts();
    takeover.run(io.into_inner(), read_buf, &client).await;
}

impl Shared {
    async fn answer(&self, request: http::Request<Incoming>, client: &Client) -> Result<Answer, Refusal> {
        client.is_old.store(request.version() < http::Version::HTTP_11, Ordering::Relaxed);
        let request = Request::from(request);
        let session = self.session.lock().unwrap().clone();
        match (Call::of(&request)?, session) {
            (Some(call), Some(session)) => Box::pin(session.answer(call, request, &self.relay, client)).await,
            (Some(call), None) if call.makes_something() => {
                Err(Refusal::new(StatusCode::FORBIDDEN, "no job is running, so nothing would clean this up"))
            }
            (_, session) => {
                let answer = Answer::to(request, &self.relay).await;
                answer.inspect_err(|refusal| session.iter().for_each(|session| session.note(refusal)))
            }
        }
    }
}
