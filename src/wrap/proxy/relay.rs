//! Sends requests to the engine. Bodies are streamed, so memory stays bounded.

use std::io;

use http::{Method, StatusCode};
use http_body_util::BodyExt;
use serde_json::Value;

use super::message::{Refusal, Reply, Request};
use crate::engine::transport::{Transport, describe};

#[derive(Clone)]
pub struct Relay {
    pub transport: Transport,
    pub address: String,
}

impl Relay {
    pub async fn send(&self, request: Request) -> Result<Reply, Refusal> {
        let reply = self.transport.send(request.for_engine()?).await;
        let reply = reply.map_err(|error| self.unreachable(describe(&error)))?;
        Ok(reply.map(|body| body.map_err(io::Error::other).boxed()))
    }

    /// For a short reply. It is null if it has no JSON.
    pub async fn ask(&self, request: Request) -> Result<Value, Refusal> {
        let (head, body) = self.send(request).await?.into_parts();
        let body = body.collect().await.map_err(|error| self.unreachable(error))?.to_bytes();
        let value: Value = serde_json::from_slice(&body).unwrap_or_default();
        if head.status.is_success() {
            return Ok(value);
        }
        let message = value["message"].as_str().map_or_else(|| String::from_utf8_lossy(&body).into(), String::from);
        Err(Refusal::as_engine(head.status, message))
    }

    /// None if there is no such thing.
    pub async fn find(&self, path: &[&str]) -> Result<Option<Value>, Refusal> {
        match self.ask(Request::get(path)).await {
            Err(refusal) if refusal.status == StatusCode::NOT_FOUND => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn delete(&self, path: &[&str]) -> Result<(), Refusal> {
        self.ask(Request::new(Method::DELETE, path)).await.map(drop)
    }

    pub async fn list(&self, request: Request) -> Result<Vec<Value>, Refusal> {
        Ok(serde_json::from_value(self.ask(request).await?).unwrap_or_default())
    }

    fn unreachable(&self, why: impl std::fmt::Display) -> Refusal {
        Refusal::new(StatusCode::BAD_GATEWAY, format!("cannot reach the engine at {}: {why}", self.address))
    }
}
