//! Finds, lists and prunes containers as one run sees them.

use http::StatusCode;
use serde_json::{Value, json};

use super::{
    names::{Owner, name_of},
    scope::Scope,
};
use crate::wrap::proxy::{
    filters::{Filters, creation_of},
    json::{field, field_mut, list as entries, text},
    message::{Refusal, Request},
};

/// Those fields of a `HostConfig` that can be `container:NAME`.
const SHARED_WITH: [&str; 4] = ["NetworkMode", "PidMode", "IpcMode", "Cgroup"];

/// The run's own container of this name, or else one that belongs to no run.
pub async fn find(scope: &Scope, name: &str) -> Result<Option<Value>, Refusal> {
    if let Some(own) = scope.relay.find(&["containers", &scope.names.own(name), "json"]).await? {
        return Ok(Some(own));
    }
    let found = scope.relay.find(&["containers", name, "json"]).await?;
    Ok(found.filter(|found| scope.names.owner_of(found) != Owner::Other))
}

/// What to call it towards the engine. If the run sees no such container, the engine will find none.
pub async fn real_name(scope: &Scope, name: &str) -> Result<String, Refusal> {
    if scope.containers.lock().unwrap().contains(name) {
        return Ok(name.into());
    }
    let name = name.trim_start_matches('/');
    let own = scope.names.own(name);
    let is_as_given = find(scope, name).await?.is_some_and(|found| name_of(&found).trim_start_matches('/') != own);
    Ok(if is_as_given { name.into() } else { own })
}

/// `name` is its real one.
pub async fn is_own(scope: &Scope, name: &str) -> Result<bool, Refusal> {
    let found = scope.relay.find(&["containers", name, "json"]).await?;
    Ok(found.is_some_and(|found| scope.names.owner_of(&found) == Owner::ThisRun))
}

/// The name and the host name that the run has given to the container with this real name or id. Each may be empty.
pub async fn chosen_names(scope: &Scope, name: &str) -> Result<[String; 2], Refusal> {
    let found = scope.relay.find(&["containers", name, "json"]).await?.unwrap_or_default();
    let own_name = name_of(&found).trim_start_matches('/').strip_suffix(&scope.names.own(""));
    let host_name = Some(text(&found["Config"], "Hostname")).filter(|name| !text(&found, "Id").starts_with(name));
    Ok([own_name, host_name].map(|name| name.unwrap_or_default().into()))
}

/// The real name for a new container of the run's. A clash shows now, and not after a wait for cards.
pub async fn new_name(scope: &Scope, name: &str) -> Result<String, Refusal> {
    let name = name.trim_start_matches('/');
    let is_named_so = |found: &Value| scope.names.shown(name_of(found)).trim_start_matches('/') == name;
    let Some(other) = find(scope, name).await?.filter(is_named_so) else { return Ok(scope.names.own(name)) };
    let message = format!("Conflict. The container name \"/{name}\" is already in use by container {}.", other["Id"]);
    Err(Refusal::as_engine(StatusCode::CONFLICT, message))
}

/// Gives the other containers that a `HostConfig` or a network's endpoint names their real names.
pub async fn translate_references(scope: &Scope, config: &mut Value) -> Result<(), Refusal> {
    for name in SHARED_WITH {
        if let Some(other) = text(config, name).strip_prefix("container:") {
            *field_mut(config, name) = format!("container:{}", real_name(scope, other).await?).into();
        }
    }
    for name in ["VolumesFrom", "Links"] {
        let mut translated = Vec::new();
        for entry in entries(config, name).iter().filter_map(Value::as_str) {
            let (other, rest) = entry.split_once(':').unwrap_or((entry, if name == "Links" { entry } else { "" }));
            translated.push(format!("{}:{rest}", real_name(scope, other).await?).trim_end_matches(':').to_owned());
        }
        if !field(config, name).is_null() {
            *field_mut(config, name) = translated.into();
        }
    }
    Ok(())
}

/// Parts a list from the engine into those that the run sees, and the others.
pub async fn part(scope: &Scope, listed: Vec<Value>) -> Result<(Vec<Value>, Vec<Value>), Refusal> {
    let building_since = scope.others_building_since().await?;
    Ok(listed.into_iter().partition(|container| match scope.names.owner_of(container) {
        // The old builder makes one for each step, from an image without a name.
        Owner::Nobody => !text(container, "Image").starts_with("sha256:") || creation_of(container) < building_since,
        owner => owner == Owner::ThisRun,
    }))
}

/// Running or not: those that the run sees, and the others.
pub async fn all(scope: &Scope) -> Result<(Vec<Value>, Vec<Value>), Refusal> {
    part(scope, scope.relay.list(Request::get(&["containers", "json"]).with("all", "1")).await?).await
}

/// `filters` have real names already, but for those of containers.
pub async fn list(scope: &Scope, mut request: Request, mut filters: Filters) -> Result<Value, Refusal> {
    let names = filters.take_names();
    for filter in ["since", "before"] {
        for name in filters.values_mut(filter) {
            *name = real_name(scope, name).await?;
        }
    }
    // It must not count those that are hidden.
    let limit = request.remove("limit").first().and_then(|limit| limit.parse().ok()).filter(|limit| *limit > 0);
    if limit.is_some() {
        request = request.with("all", "1");
    }
    let (seen, _) = part(scope, scope.relay.list(filters.put_into(request)).await?).await?;
    let named = seen.into_iter().filter(|container| names.matches(scope.names.shown(name_of(container))));
    Ok(named.take(limit.unwrap_or(usize::MAX)).collect())
}

pub async fn prune(scope: &Scope, filters: Filters) -> Result<Value, Refusal> {
    let filter = filters.for_prune()?;
    let mut deleted = Vec::new();
    for container in all(scope).await?.0.iter().filter(|container| filter.admits(container)) {
        let id = text(container, "Id");
        let is_stopped = ["created", "exited", "dead"].contains(&text(container, "State"));
        if is_stopped && scope.relay.delete(&["containers", id]).await.is_ok() {
            deleted.push(id.to_owned());
        }
    }
    Ok(json!({"ContainersDeleted": deleted, "SpaceReclaimed": 0}))
}
