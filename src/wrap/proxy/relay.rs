//! Passes requests to the engine and its replies back. Bodies are streamed, so memory stays bounded.

use std::{io, os::fd::AsFd, pin::pin, sync::Arc, time::Duration};

use bollard::BollardRequest;
use bytes::Bytes;
use futures::TryStreamExt;
use http::{StatusCode, header, request::Parts};
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::{
    body::{Body, Incoming},
    upgrade::OnUpgrade,
};
use hyper_util::rt::TokioIo;
use nix::unistd::Pid;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, Interest},
    net::UnixStream,
};

use crate::{
    engine::transport::{Transport, describe},
    model::{Fault, Outcome},
};

/// Of a request that must be read whole. The kernel allows a command and its variables only a few MiB.
const MAX_READ_BYTES: usize = 16 << 20;
const COPY_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Relay {
    pub transport: Transport,
    pub address: String,
}

/// A request that has been read whole.
pub struct ReadRequest {
    pub head: Parts,
    pub body: Bytes,
}

impl ReadRequest {
    pub async fn read(request: http::Request<Incoming>) -> Result<Self, Refusal> {
        let (head, body) = request.into_parts();
        let body = Limited::new(body, MAX_READ_BYTES).collect().await.map_err(|error| {
            Refusal::new(StatusCode::BAD_REQUEST, format!("cannot read a request of at most 16 MiB: {error}"))
        })?;
        Ok(Self { head, body: body.to_bytes() })
    }

    pub fn json(&self) -> Result<serde_json::Value, Refusal> {
        let refuse = |why: String| Refusal::new(StatusCode::BAD_REQUEST, format!("the request's body {why}"));
        let value: serde_json::Value =
            serde_json::from_slice(&self.body).map_err(|error| refuse(format!("is not JSON: {error}")))?;
        if value.is_object() { Ok(value) } else { Err(refuse("is not a JSON object".into())) }
    }

    pub fn with_json(self, value: &serde_json::Value) -> Self {
        Self { body: value.to_string().into(), ..self }
    }
}

impl Relay {
    pub async fn stream(
        &self,
        mut request: http::Request<Incoming>,
        client: &Arc<Client>,
    ) -> Result<Response, Refusal> {
        let client_side = hyper::upgrade::on(&mut request);
        let request = request.map(|body| match body.is_end_stream() {
            true => bollard::body_full(Bytes::new()),
            false => bollard::body_try_stream(body.into_data_stream().map_err(io::Error::other)),
        });
        let mut reply = self.send(request).await?;
        if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
            tokio::spawn(join(client_side, hyper::upgrade::on(&mut reply), client.clone()));
        }
        Ok(reply.map(Either::Right))
    }

    /// Also gives the reply's body, which is short for such requests.
    pub async fn exchange(&self, ReadRequest { mut head, body }: ReadRequest) -> Result<(Response, Bytes), Refusal> {
        head.headers.remove(header::TRANSFER_ENCODING);
        head.headers.insert(header::CONTENT_LENGTH, body.len().into());
        let (head, body) = self.send(http::Request::from_parts(head, bollard::body_full(body))).await?.into_parts();
        let body = body.collect().await.map_err(|error| self.unreachable(error))?.to_bytes();
        Ok((Response::from_parts(head, Either::Left(Full::new(body.clone()))), body))
    }

    async fn send(&self, mut request: BollardRequest) -> Result<http::Response<Incoming>, Refusal> {
        // These were meant for us.
        request.headers_mut().remove(header::HOST);
        request.headers_mut().remove(header::EXPECT);
        self.transport.send(request).await.map_err(|error| self.unreachable(describe(&error)))
    }

    fn unreachable(&self, why: impl std::fmt::Display) -> Refusal {
        Refusal::new(StatusCode::BAD_GATEWAY, format!("cannot reach the engine at {}: {why}", self.address))
    }
}

/// Copies both ways after an upgrade. Each way ends by itself: a program may still write after its input has ended or failed.
async fn join(client_side: OnUpgrade, engine_side: OnUpgrade, client: Arc<Client>) {
    let Ok((client_side, engine_side)) = tokio::try_join!(client_side, engine_side) else { return };
    let (from_client, to_client) = tokio::io::split(TokioIo::new(client_side));
    let (from_engine, to_engine) = tokio::io::split(TokioIo::new(engine_side));
    let input = async {
        copy_and_close(from_client, to_engine).await;
        client.hung_up().await;
    };
    let output = async {
        copy_and_close(from_engine, to_client).await;
        std::future::pending().await
    };
    tokio::select! {
        () = input => {}
        () = output => {}
    }
}

async fn copy_and_close(from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    tokio::io::copy_buf(&mut BufReader::with_capacity(COPY_BYTES, from), &mut to).await.ok();
    to.shutdown().await.ok();
}

pub type Response = http::Response<Either<Full<Bytes>, Incoming>>;

/// An error in the engine's own form, so that every client shows it.
pub struct Refusal {
    status: StatusCode,
    message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl std::fmt::Display) -> Self {
        Self { status, message: format!("jobrun: {reason}") }
    }

    /// Clients decide by the engine's words, so they stay as they are.
    pub fn of_engine(status: u16, message: String) -> Self {
        Self { status: StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY), message }
    }

    pub fn into_response(self) -> Response {
        let body = Full::from(format!("{}\n", serde_json::json!({"message": self.message})));
        let response = http::Response::builder().status(self.status).header("content-type", "application/json");
        response.body(Either::Left(body)).expect("its parts are valid")
    }
}

impl From<Outcome> for Refusal {
    fn from(outcome: Outcome) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, outcome.reason().unwrap_or_default())
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Outcome::from(fault).into()
    }
}

/// Docker's Python clients give up after 60 s of silence, unless they are told to do so sooner.
const SIGN_OF_LIFE: Duration = Duration::from_secs(5);

pub struct Client {
    /// A second handle on the connection.
    stream: UnixStream,
    pub process: Option<Pid>,
}

impl Client {
    pub fn of(stream: &UnixStream) -> io::Result<Self> {
        let process = stream.peer_cred()?.pid().map(Pid::from_raw);
        Ok(Self { stream: UnixStream::from_std(stream.as_fd().try_clone_to_owned()?.into())?, process })
    }

    /// Resolves when the client has closed the connection. One that has only closed its own half still reads.
    pub async fn hung_up(&self) {
        while self.stream.ready(Interest::WRITABLE).await.is_ok_and(|ready| !ready.is_write_closed()) {
            // This makes the next call wait for a change.
            self.stream.try_io(Interest::WRITABLE, || io::Result::<()>::Err(io::ErrorKind::WouldBlock.into())).ok();
        }
    }

    /// Keeps the client waiting for a reply while `work` goes on. Nothing else may write to it meanwhile.
    ///
    /// It gets one `100 Continue`, a byte at a time. Some clients refuse more than five such replies.
    pub async fn keep_waiting<T>(&self, work: impl Future<Output = T>) -> T {
        let send = |text: &str| _ = nix::unistd::write(&self.stream, text.as_bytes());
        let mut work = pin!(work);
        let mut has_begun = false;
        loop {
            match tokio::time::timeout(SIGN_OF_LIFE, &mut work).await {
                Ok(done) => {
                    if has_begun {
                        send("\r\n\r\n");
                    }
                    return done;
                }
                Err(_) if has_begun => send("."),
                Err(_) => send("HTTP/1.1 100 Continue\r\nJobrun-Waiting: ."),
            }
            has_begun = true;
        }
    }
}
