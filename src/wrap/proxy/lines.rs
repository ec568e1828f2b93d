//! Changes a reply that is a stream of JSON, line by line and as it comes.

use std::io;

use bytes::Bytes;
use futures::TryStreamExt;
use http::header;
use http_body_util::{BodyDataStream, BodyExt, StreamBody};
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::{io::AsyncBufReadExt, sync::mpsc};
use tokio_util::{io::StreamReader, task::AbortOnDropHandle};

use super::message::{Body, Refusal, Reply};

pub struct Lines {
    from_engine: StreamReader<BodyDataStream<Body>, Bytes>,
    to_client: mpsc::Sender<io::Result<Bytes>>,
    /// Whether the engine has told of an error, or its reply has broken off.
    pub has_failed: bool,
}

/// `work` is dropped if the client goes.
pub fn rewrite<F: Future<Output = ()> + Send + 'static>(mut reply: Reply, work: impl FnOnce(Lines) -> F) -> Reply {
    reply.headers_mut().remove(header::CONTENT_LENGTH);
    reply.map(|body| {
        let (to_client, mut lines) = mpsc::channel(16);
        let from_engine = StreamReader::new(body.into_data_stream());
        let working = AbortOnDropHandle::new(tokio::spawn(work(Lines { from_engine, to_client, has_failed: false })));
        let stream = futures::stream::poll_fn(move |context| {
            let _ = &working;
            lines.poll_recv(context)
        });
        StreamBody::new(stream.map_ok(Frame::data)).boxed()
    })
}

/// Null if the line has none. Some streams put a separator before it.
pub fn json_in(line: &[u8]) -> Value {
    serde_json::from_slice(line.strip_prefix(b"\x1e").unwrap_or(line)).unwrap_or_default()
}

impl Lines {
    /// With its line end.
    pub async fn next(&mut self) -> Option<Vec<u8>> {
        let mut line = Vec::new();
        match self.from_engine.read_until(b'\n', &mut line).await {
            Ok(0) => None,
            Ok(_) => Some(line),
            Err(error) => {
                self.has_failed = true;
                self.to_client.send(Err(error)).await.ok();
                None
            }
        }
    }

    pub async fn send(&self, line: impl Into<Bytes>) {
        self.to_client.send(Ok(line.into())).await.ok();
    }

    /// For the progress of a build, a pull and their like. It gives the next message, which the client has got too.
    pub async fn pass_on(&mut self) -> Option<Value> {
        let line = self.next().await?;
        let message = json_in(&line);
        self.has_failed |= message.get("error").or(message.get("errorDetail")).is_some();
        self.send(line).await;
        Some(message)
    }

    /// Adds to such progress.
    pub async fn say(&self, text: String) {
        self.send(format!("{}\r\n", json!({"stream": text}))).await;
    }

    /// Ends such progress.
    pub async fn end(self, result: Result<(), Refusal>) {
        if let Err(Refusal { message, .. }) = result {
            self.send(format!("{}\r\n", json!({"errorDetail": {"message": message}, "error": message}))).await;
        }
    }
}
