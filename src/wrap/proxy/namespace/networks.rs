//! Makes, finds, lists and removes networks as one run sees them.

use http::StatusCode;
use indexmap::IndexSet;
use serde_json::{Value, json};

use super::{
    containers,
    names::{Owner, name_of},
    scope::Scope,
};
use crate::wrap::proxy::{
    filters::Filters,
    json::{field, field_mut, list as entries, text, texts},
    message::{Refusal, Request},
};

/// Every engine has these. Containers do not find each other by name there.
const BUILT_IN: [&str; 6] = ["", "default", "bridge", "host", "none", "podman"];

fn thing(network: &Value) -> String {
    format!("network {}", text(network, "Id"))
}

fn is_seen(scope: &Scope, network: &Value) -> bool {
    scope.names.owner_of(network) != Owner::Other && !scope.given_up.lock().unwrap().contains(&thing(network))
}

/// The run's own network of this name, or else one that belongs to no run.
async fn find(scope: &Scope, name: &str) -> Result<Option<Value>, Refusal> {
    if let Some(own) = scope.relay.find(&["networks", &scope.names.own(name)]).await? {
        return Ok(Some(own));
    }
    Ok(scope.relay.find(&["networks", name]).await?.filter(|found| is_seen(scope, found)))
}

fn real_name_of(scope: &Scope, name: &str, found: Option<&Value>) -> String {
    let own = scope.names.own(name);
    if found.is_some_and(|found| name_of(found) != own) { name.into() } else { own }
}

/// What to call it towards the engine. If the run sees no such network, the engine will find none.
pub async fn real_name(scope: &Scope, name: &str) -> Result<String, Refusal> {
    Ok(real_name_of(scope, name, find(scope, name).await?.as_ref()))
}

/// Makes a new network the run's own. Gives the things that it needs a turn for.
pub async fn prepare(scope: &Scope, config: &mut Value) -> Result<Vec<String>, Refusal> {
    let name = text(config, "Name");
    // The engine then refuses it in its own words.
    let is_taken = BUILT_IN.contains(&name) || find(scope, name).await?.is_some_and(|found| name_of(&found) == name);
    if !is_taken {
        *field_mut(config, "Name") = scope.names.own(name).into();
    }
    scope.add_label(config);
    Ok(things_of(config))
}

/// What no two networks can have. `network` is a request for one, or one that is inspected.
fn things_of(network: &Value) -> Vec<String> {
    let subnets = entries(field(network, "IPAM"), "Config").iter().map(|part| ("subnet", text(part, "Subnet")));
    let bridge = ("bridge", text(field(network, "Options"), "com.docker.network.bridge.name"));
    subnets.chain([bridge]).filter(|(_, name)| !name.is_empty()).map(|(what, name)| format!("{what} {name}")).collect()
}

/// If the engine has chosen the subnet of a new network, a run that needs just that one must wait for this run.
pub async fn claim_subnets(scope: &Scope, id: &str) -> Result<(), Refusal> {
    let network = scope.relay.find(&["networks", id]).await?.unwrap_or_default();
    if let Some(turn) = scope.turns.try_take(things_of(&network)).await? {
        scope.kept.lock().unwrap().insert(thing(&network), turn);
    }
    Ok(())
}

/// Prepares the `endpoint` by which a container joins a network. `container` has the name and the host name that
/// it has chosen, each of which may be empty.
///
/// Gives the network's real name, and the things that the container needs a turn for.
pub async fn join(
    scope: &Scope,
    name: &str,
    container: [&str; 2],
    endpoint: &mut Value,
) -> Result<(String, Vec<String>), Refusal> {
    if BUILT_IN.contains(&name) || name.contains(':') {
        return Ok((name.into(), Vec::new()));
    }
    containers::translate_references(scope, endpoint).await?;
    let found = find(scope, name).await?;
    let real_name = real_name_of(scope, name, found.as_ref());
    let Some(network) = found.filter(|found| !BUILT_IN.contains(&name_of(found))) else {
        // Podman has modes that look like names.
        let is_mode = scope.engine.is_podman && ["pasta", "slirp4netns", "private"].contains(&name);
        return Ok((if is_mode { name.into() } else { real_name }, Vec::new()));
    };
    let [own_name, host_name] = container;
    let given = Vec::from_iter(texts(endpoint, "Aliases").chain([own_name]).map(String::from));
    let names = Vec::from_iter(given.iter().map(String::as_str).chain([host_name]).filter(|name| !name.is_empty()));
    let is_own = scope.names.owner_of(&network) == Owner::ThisRun;
    // The engine also answers to NAME.NETWORK, but with the network's real name.
    let shown = scope.names.shown(name_of(&network));
    let with_network = names
        .iter()
        .filter(|name| is_own && !name.ends_with(&format!(".{shown}")))
        .map(|name| format!("{name}.{shown}"));
    let aliases =
        IndexSet::<String>::from_iter(given.iter().filter(|name| !name.is_empty()).cloned().chain(with_network));
    if !aliases.is_empty() {
        *field_mut(endpoint, "Aliases") = aliases.into_iter().collect();
    }
    if is_own {
        return Ok((real_name, Vec::new()));
    }
    scope.keep_in_use(thing(&network)).await?;
    let addresses = ["IPv4Address", "IPv6Address"].map(|version| text(field(endpoint, "IPAMConfig"), version));
    let names = names.into_iter().chain(addresses).filter(|name| !name.is_empty());
    Ok((real_name, names.map(|name| format!("{name} on the network {shown}")).collect()))
}

/// The same for all networks of a new container.
pub async fn join_all(scope: &Scope, container: &str, config: &mut Value) -> Result<Vec<String>, Refusal> {
    let mode = text(field(config, "HostConfig"), "NetworkMode").to_owned();
    let mut endpoints =
        field(field(config, "NetworkingConfig"), "EndpointsConfig").as_object().cloned().unwrap_or_default();
    let host_name = text(config, "Hostname").to_owned();
    let is_given = endpoints.contains_key(&mode);
    let may_add = endpoints.is_empty();
    endpoints.entry(&mode).or_insert(Value::Null);
    let mut joined = serde_json::Map::new();
    let mut things = Vec::new();
    for (name, mut endpoint) in endpoints {
        let (real_name, its_things) = join(scope, &name, [container, &host_name], &mut endpoint).await?;
        things.extend(its_things);
        if name == mode && name != real_name {
            *field_mut(field_mut(config, "HostConfig"), "NetworkMode") = real_name.clone().into();
        }
        if name != mode || is_given || may_add && !endpoint.is_null() {
            joined.insert(real_name, endpoint);
        }
    }
    if !joined.is_empty() {
        *field_mut(field_mut(config, "NetworkingConfig"), "EndpointsConfig") = joined.into();
    }
    Ok(things)
}

/// The request has the network's real name.
pub async fn inspect(scope: &Scope, request: Request) -> Result<Value, Refusal> {
    let mut network = scope.relay.ask(request).await?;
    if let Some(members) = network["Containers"].as_object_mut().filter(|members| !members.is_empty()) {
        let (seen, _) = containers::all(scope).await?;
        members.retain(|id, _| seen.iter().any(|container| container["Id"] == **id));
    }
    Ok(network)
}

pub async fn list(scope: &Scope, request: Request, mut filters: Filters) -> Result<Value, Refusal> {
    let names = filters.take_names();
    let listed = scope.relay.list(filters.put_into(request)).await?.into_iter();
    Ok(listed.filter(|network| is_seen(scope, network) && names.matches(scope.names.shown(name_of(network)))).collect())
}

pub async fn remove(scope: &Scope, name: &str) -> Result<(), Refusal> {
    let not_found = || Refusal::as_engine(StatusCode::NOT_FOUND, format!("network {name} not found"));
    let network = find(scope, name).await?.ok_or_else(not_found)?;
    if scope.turns.view().await?.used_since(&thing(&network)).is_some() {
        scope.given_up.lock().unwrap().insert(thing(&network));
        return Ok(());
    }
    scope.relay.delete(&["networks", text(&network, "Id")]).await
}

/// The engine refuses to remove one that is built in, or that a running container has joined.
pub async fn prune(scope: &Scope, filters: Filters) -> Result<Value, Refusal> {
    let filter = filters.for_prune()?;
    let view = scope.turns.view().await?;
    let mut deleted = Vec::new();
    for network in scope.relay.list(Request::get(&["networks"])).await? {
        let is_free = is_seen(scope, &network) && view.used_since(&thing(&network)).is_none();
        let is_meant = is_free && filter.admits(&network) && text(&network, "Scope") != "swarm";
        if is_meant && scope.relay.delete(&["networks", text(&network, "Id")]).await.is_ok() {
            deleted.push(network["Name"].clone());
        }
    }
    Ok(json!({"NetworksDeleted": deleted}))
}
