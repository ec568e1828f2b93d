//! `docker build` with BuildKit, which speaks gRPC on a connection of its own. Of its calls only `Solve` is read.
//!
//! The field numbers are those of BuildKit's `control.proto` and `policy.proto`.

use std::{convert::Infallible, io, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    body::{Frame, Incoming},
    client::conn::http2::{self as client, SendRequest},
    server::conn::http2 as server,
    service::service_fn,
    upgrade::Upgraded,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{
    pins::Pins,
    protobuf::Message,
    tags::{full_name, without_hub},
    transfer::{restore_for_builder, withdraw_others},
};
use crate::wrap::proxy::{
    message::{Body, Refusal, Reply, Request, whole},
    takeover::{Answer, ClientSide},
};

const SOLVE: &str = "/moby.buildkit.v1.Control/Solve";
/// An error comes in a header, with its stack and its Dockerfile.
const MAX_HEADER_BYTES: u32 = 16 << 20;

/// The API of Docker 25. The BuildKit of an older one may pass over a source policy in `FROM`.
const POLICY_SINCE: usize = 44;

// Fields of a request to solve. Older clients have their one exporter in the request itself.
const ONLY_EXPORTER: [u64; 2] = [3, 4];
const FRONTEND_OPTIONS: u64 = 7;
const SOURCE_POLICY: u64 = 12;
const EXPORTERS: u64 = 13;
/// An exporter's type and options.
const EXPORTER: [u64; 2] = [1, 2];
/// The one field of the reply.
const EXPORTED: u64 = 1;

/// Names are set right before the connection is handed over. The other calls of a build wait only a few seconds for `Solve`.
pub async fn connect(pins: Arc<Pins>, request: Request) -> Result<Answer, Refusal> {
    withdraw_others(&pins, |_| true).await?;
    let turn = if pins.scope.engine.minor < POLICY_SINCE { restore_for_builder(&pins).await? } else { None };
    let mut answer = Answer::to(request, &pins.scope.relay).await?;
    if let Answer::Takeover(takeover) = &mut answer {
        let serve_in_turn = async move |client_side, engine_side| {
            let _turn = turn;
            serve(pins, client_side, engine_side).await;
        };
        takeover.service = Some(Box::new(|client_side, engine_side| Box::pin(serve_in_turn(client_side, engine_side))));
    }
    Ok(answer)
}

async fn serve(pins: Arc<Pins>, client_side: ClientSide, engine_side: Upgraded) {
    let mut builder = client::Builder::new(TokioExecutor::new());
    let Ok((engine, to_engine)) = builder.max_header_list_size(MAX_HEADER_BYTES).handshake(engine_side).await else {
        return;
    };
    let service = service_fn(move |request| {
        let (pins, engine) = (pins.clone(), engine.clone());
        async move { Ok::<_, Infallible>(answer(&pins, engine, request).await.unwrap_or_else(error_reply)) }
    });
    let mut builder = server::Builder::new(TokioExecutor::new());
    builder.max_header_list_size(MAX_HEADER_BYTES).max_concurrent_streams(None).auto_date_header(false);
    tokio::select! {
        _ = builder.serve_connection(TokioIo::new(client_side), service) => {}
        _ = to_engine => {}
    }
}

async fn answer(
    pins: &Pins,
    mut engine: SendRequest<Body>,
    request: http::Request<Incoming>,
) -> Result<Reply, Refusal> {
    let streamed = |body: Incoming| body.map_err(io::Error::other).boxed();
    if request.uri().path() != SOLVE {
        return Ok(engine.send_request(request.map(streamed)).await.map_err(broken)?.map(streamed));
    }
    let (head, body) = request.into_parts();
    let mut solve = unframed(&body.collect().await.map_err(broken)?.to_bytes())?;
    let names = take_names(&mut solve);
    // With `--pull`, each `FROM` means what its registry has.
    if solve.entry(FRONTEND_OPTIONS, "image-resolve-mode").is_none_or(|mode| mode != "pull") {
        for (name, pin) in pins.at_risk().await? {
            solve = solve.with_message(SOURCE_POLICY, &replacing(&name, &pin.tag));
        }
    }

    let _building = pins.scope.announce_build().await?;
    let reply = engine.send_request(http::Request::from_parts(head, whole(framed(&solve)))).await.map_err(broken)?;
    let (head, body) = reply.into_parts();
    let body = body.collect().await.map_err(broken)?;
    // An error has either none, or no message.
    let Some(trailers) = body.trailers().cloned() else { return Ok(Reply::from_parts(head, whole(body.to_bytes()))) };
    let mut bytes = body.to_bytes();
    if let Some(names) = names.filter(|_| !bytes.is_empty()) {
        let mut solved = unframed(&bytes)?;
        if let Some(id) = solved.entry(EXPORTED, "containerimage.digest") {
            pins.name(&id, &names).await?;
        }
        if !names.is_empty() {
            let full = Vec::from_iter(names.iter().map(|name| full_name(without_hub(name))));
            solved = solved.with_entry(EXPORTED, "image.name", &full.join(","));
        }
        bytes = framed(&solved);
    }
    Ok(Reply::from_parts(head, with_trailers(bytes, trailers)))
}

/// The names of the image that the build gives to the engine. None if it gives none.
fn take_names(solve: &mut Message) -> Option<Vec<String>> {
    let mut taken = Vec::from_iter(take_names_from(solve, ONLY_EXPORTER));
    for bytes in solve.values(EXPORTERS) {
        if let Some(mut exporter) = Message::read(bytes) {
            taken.extend(take_names_from(&mut exporter, EXPORTER));
            *bytes = exporter.to_bytes();
        }
    }
    (!taken.is_empty()).then(|| indexmap::IndexSet::<String>::from_iter(taken.concat()).into_iter().collect())
}

fn take_names_from(exporter: &mut Message, [kind, options]: [u64; 2]) -> Option<Vec<String>> {
    let is_set =
        |option, usual| exporter.entry(options, option).map_or(usual, |value| !["false", "0"].contains(&&*value));
    if !["moby", "image"].contains(&exporter.text(kind).as_str())
        || !is_set("store", true)
        || is_set("push-by-digest", false)
    {
        return None;
    }
    let names = exporter.entry(options, "name").unwrap_or_default();
    // BuildKit pushes by these.
    if !is_set("push", false) {
        exporter.remove_entry(options, "name");
    }
    Some(names.split(',').filter(|name| !name.is_empty()).map(String::from).collect())
}

/// A policy by which `FROM name` gives the pinned image.
fn replacing(name: &str, pin: &str) -> Message {
    const CONVERT: u64 = 2;
    let source = |name: &str| Message::default().with_text(1, &format!("docker-image://{name}"));
    // It counts as a pattern, and a name has no `*`. BuildKit does not convert by an exact selector.
    let selector = source(&full_name(name));
    let rule = Message::default().with_number(1, CONVERT).with_message(2, &selector).with_message(3, &source(pin));
    Message::default().with_message(2, &rule)
}

/// gRPC puts a flag for compression, which BuildKit does not use, and a length before a message.
fn unframed(bytes: &[u8]) -> Result<Message, Refusal> {
    let message = bytes.strip_prefix(&[0]).and_then(|rest| Message::read(rest.get(4..)?));
    message.ok_or_else(|| Refusal::bad("cannot read a message of BuildKit's"))
}

fn framed(message: &Message) -> Bytes {
    let bytes = message.to_bytes();
    [&[0][..], &(bytes.len() as u32).to_be_bytes(), &bytes].concat().into()
}

fn with_trailers(bytes: Bytes, trailers: HeaderMap) -> Body {
    StreamBody::new(futures::stream::iter([Frame::data(bytes), Frame::trailers(trailers)].map(Ok))).boxed()
}

fn broken(error: hyper::Error) -> Refusal {
    Refusal::new(StatusCode::BAD_GATEWAY, format!("the connection to BuildKit has broken: {error}"))
}

fn error_reply(refusal: Refusal) -> Reply {
    const UNKNOWN: &str = "2";
    let message = utf8_percent_encode(&refusal.message, NON_ALPHANUMERIC).to_string();
    let reply = http::Response::builder().header(header::CONTENT_TYPE, "application/grpc");
    reply.header("grpc-status", UNKNOWN).header("grpc-message", message).body(whole("")).expect("its parts are valid")
}
