//! Connections that stop being HTTP: those of `attach` and `exec`, and BuildKit's.

use std::io::Cursor;

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderValue, StatusCode, header};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, Chain, Join},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
};

use super::{
    client::Client,
    message::{Refusal, Reply, Request},
    relay::Relay,
};

const COPY_BYTES: usize = 64 << 10;

pub type ClientSide = Join<Chain<Cursor<Bytes>, OwnedReadHalf>, OwnedWriteHalf>;
type Service = Box<dyn FnOnce(ClientSide, Upgraded) -> BoxFuture<'static, ()> + Send>;

pub enum Answer {
    Reply(Reply),
    Takeover(Takeover),
}

pub struct Takeover {
    /// The last HTTP that the client gets.
    head: Vec<u8>,
    engine_side: Upgraded,
    /// Without one, bytes are copied both ways.
    pub service: Option<Service>,
}

impl Answer {
    /// The engine's own.
    pub async fn to(mut request: Request, relay: &Relay) -> Result<Self, Refusal> {
        let path = Vec::from_iter(request.path.iter().map(String::as_str));
        let is_exec = matches!(path[..], ["exec", _, "start"]);
        // The engine takes these over even if it is not asked to. Then it answers with 200.
        let is_unasked = (is_exec || matches!(path[..], ["containers", _, "attach"]))
            && !request.headers.contains_key(header::UPGRADE);
        if is_unasked {
            request.headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
            request.headers.insert(header::UPGRADE, HeaderValue::from_static("tcp"));
            if is_exec {
                request.json().await?;
            } else {
                request.set_body(Bytes::new());
            }
        }
        let mut reply = relay.send(request).await?;
        if reply.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Ok(Self::Reply(reply));
        }
        let engine_side = hyper::upgrade::on(&mut reply).await;
        let engine_side = engine_side.map_err(|error| Refusal::new(StatusCode::BAD_GATEWAY, error))?;
        let mut head = b"HTTP/1.1 101 UPGRADED\r\n".to_vec();
        if is_unasked {
            head = b"HTTP/1.1 200 OK\r\n".to_vec();
            reply.headers_mut().remove(header::CONNECTION);
            reply.headers_mut().remove(header::UPGRADE);
        }
        for (name, value) in reply.headers() {
            head.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
        head.extend(b"\r\n");
        Ok(Self::Takeover(Takeover { head, engine_side, service: None }))
    }
}

impl Takeover {
    /// `early` is what the client has sent after its request.
    pub async fn run(self, stream: UnixStream, early: Bytes, client: &Client) {
        let (from_client, mut to_client) = stream.into_split();
        let from_client = Cursor::new(early).chain(from_client);
        if to_client.write_all(&self.head).await.is_err() {
            return;
        }
        if let Some(service) = self.service {
            return service(tokio::io::join(from_client, to_client), self.engine_side).await;
        }
        // Each way ends by itself: a program may still write after its input has ended or failed.
        let (from_engine, to_engine) = tokio::io::split(TokioIo::new(self.engine_side));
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
}

async fn copy_and_close(from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    tokio::io::copy_buf(&mut BufReader::with_capacity(COPY_BYTES, from), &mut to).await.ok();
    to.shutdown().await.ok();
}
