//! Lists an engine's containers.
//!
//! bollard refuses a whole list for one state that it does not know, such as Podman's `stopped`.

use std::{collections::HashMap, time::Duration};

use bollard::errors::Error;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::{client::Engine, transport::status};
use crate::base::RUN_LABEL;

const LIST_TRIES: u32 = 20;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ListedContainer {
    pub id: String,
    /// In seconds since 1970.
    pub created: i64,
    #[serde(rename = "ImageID", default)]
    pub image_id: String,
    names: Option<Vec<String>>,
    labels: Option<HashMap<String, String>>,
    state: String,
}

impl ListedContainer {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().flatten().map(|name| name.trim_start_matches('/'))
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.as_ref()?.get(name).map(String::as_str)
    }

    /// The run that has made it. A container from a committed job's image has the label too, but not our kind of name.
    pub fn run(&self) -> Option<&str> {
        if self.names().any(|name| name.starts_with("jobrun-")) { self.label(RUN_LABEL) } else { None }
    }

    /// Whether it may have processes. `stopping` is Podman's.
    pub fn is_running(&self) -> bool {
        ["running", "paused", "stopping"].contains(&self.state.as_str())
    }
}

impl Engine {
    /// All containers, running or not, that have a label. It is given as `NAME` or `NAME=VALUE`.
    pub async fn containers_with(&self, label: &str) -> Result<Vec<ListedContainer>, Error> {
        self.list_all("label", label).await
    }

    /// All containers, running or not, that have a volume.
    pub async fn containers_on(&self, volume: &str) -> Result<Vec<ListedContainer>, Error> {
        self.list_all("volume", volume).await
    }

    async fn list_all(&self, filter: &str, value: &str) -> Result<Vec<ListedContainer>, Error> {
        let filters = serde_json::json!({filter: [value]}).to_string();
        self.list(&format!("?all=true&filters={}", utf8_percent_encode(&filters, NON_ALPHANUMERIC))).await
    }

    pub async fn running_containers(&self) -> Result<Vec<ListedContainer>, Error> {
        self.list("").await
    }

    /// Podman fails a whole list if a container is removed while it is made, so that is tried again.
    async fn list(&self, query: &str) -> Result<Vec<ListedContainer>, Error> {
        let mut tries = 1;
        loop {
            match self.get(&format!("/containers/json{query}")).await {
                Err(error) if self.is_podman && status(&error).is_some() && tries < LIST_TRIES => tries += 1,
                listed => return listed,
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

/// An image's tag as it was given. Podman puts a registry before it.
pub fn short_tag(tag: &str) -> &str {
    tag.trim_start_matches("docker.io/library/").trim_start_matches("localhost/")
}
