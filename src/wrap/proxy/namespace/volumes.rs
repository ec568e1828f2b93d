//! Named volumes as one run sees them.
//!
//! They outlast the run, and one may be a cache for all or a place for one job's code. So a volume that a wrapped
//! command has made is with one run at a time. Another run that wants to write it meanwhile gets an empty one of its
//! own, and one that only reads it waits. A volume that was made in any other way is shared.

use std::collections::HashMap;

use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::{
    containers,
    names::{Owner, name_of},
    scope::Scope,
};
use crate::{
    base::{NamePatterns, RUN_LABEL},
    run::Made,
    wrap::proxy::{
        filters::Filters,
        json::{field, field_mut, list as entries, replace_sources, set_label, text, texts},
        message::{Refusal, Request},
    },
};

/// On a volume that a wrapped command has made.
const MADE_LABEL: &str = "jobrun.made-under-wrap";

fn thing(name: &str) -> String {
    format!("volume {name}")
}

fn is_nameless(volume: &Value) -> bool {
    volume["Labels"].get("com.docker.volume.anonymous").is_some()
        || hex::decode(name_of(volume)).is_ok_and(|id| id.len() == 32)
}

/// Two builders cannot run on one state.
fn is_builders_state(name: &str) -> bool {
    name.starts_with("buildx_buildkit_") && name.ends_with("_state")
}

fn is_for_one_run(scope: &Scope, name: &str, existing: Option<&Value>) -> bool {
    let is_listed = NamePatterns::new(&scope.run.config.wrap.shared_volumes).matches(name);
    is_builders_state(name) || !is_listed && existing.is_none_or(|volume| volume["Labels"].get(MADE_LABEL).is_some())
}

/// Caches and drains too.
fn is_jobruns(volume: &Value) -> bool {
    let mut labels = volume["Labels"].as_object().into_iter().flatten().map(|(label, _)| label);
    let has_our_name = name_of(volume).starts_with("jobrun-");
    labels.any(|label| label == RUN_LABEL || has_our_name && label.starts_with("jobrun.") && label != MADE_LABEL)
}

/// Those of `volumes` that the run sees.
pub async fn seen(scope: &Scope, mut volumes: Vec<Value>) -> Result<Vec<Value>, Refusal> {
    let view = scope.turns.view().await?;
    let others = if volumes.iter().any(is_nameless) { containers::all(scope).await?.1 } else { Vec::new() };
    let mounted = Vec::from_iter(others.iter().flat_map(|container| entries(container, "Mounts")).map(name_of));
    let given_up = scope.given_up.lock().unwrap();
    volumes.retain(|volume| {
        let name = name_of(volume);
        let is_others = view.holder_of(&[thing(name)]).is_some() || is_nameless(volume) && mounted.contains(&name);
        scope.names.owner_of(volume) != Owner::Other
            && !is_jobruns(volume)
            && !is_others
            && !given_up.contains(&thing(name))
    });
    Ok(volumes)
}

async fn find(scope: &Scope, name: &str) -> Result<Option<Value>, Refusal> {
    if let Some(own) = scope.relay.find(&["volumes", &scope.names.own(name)]).await? {
        return Ok(Some(own));
    }
    Ok(seen(scope, Vec::from_iter(scope.relay.find(&["volumes", name]).await?)).await?.pop())
}

/// What to call it towards the engine. If the run sees no such volume, the engine will find none.
pub async fn real_name(scope: &Scope, name: &str) -> Result<String, Refusal> {
    Ok(find(scope, name).await?.map_or_else(|| scope.names.own(name), |found| name_of(&found).into()))
}

/// Makes sure that the run has the volume that `config` describes, and gives it.
pub async fn obtain(scope: &Scope, mut config: Value) -> Result<Value, Refusal> {
    let name = text(&config, "Name").to_owned();
    if name.is_empty() {
        let volume = scope.relay.ask(Request::new(Method::POST, &["volumes", "create"]).with_json(&config)).await?;
        return scope.keep_in_use(thing(name_of(&volume))).await.map(|()| volume);
    }
    let own = scope.names.own(&name);
    if let Some(own) = scope.relay.find(&["volumes", &own]).await? {
        return Ok(own);
    }
    let existing = scope.relay.find(&["volumes", &name]).await?;
    let is_given_up = scope.given_up.lock().unwrap().contains(&thing(&name));
    if is_given_up || is_for_one_run(scope, &name, existing.as_ref()) && !take(scope, &name).await? {
        if !is_given_up && !is_builders_state(&name) {
            scope.tell(format!(
                "another run has the volume {name}, so this run gets an empty one; a cache that runs can share belongs in wrap.shared_volumes"
            ));
        }
        scope.run.journal.add(Made::Volume(own.clone())).await?;
        for setting in [("Driver", "Driver"), ("DriverOpts", "Options"), ("Labels", "Labels")] {
            if let (Some(existing), true) = (&existing, field(&config, setting.0).is_null()) {
                *field_mut(&mut config, setting.0) = existing[setting.1].clone();
            }
        }
        *field_mut(&mut config, "Name") = own.into();
    } else {
        scope.keep_in_use(thing(&name)).await?;
        if let Some(existing) = existing {
            return Ok(existing);
        }
        set_label(&mut config, MADE_LABEL, String::new());
    }
    scope.relay.ask(Request::new(Method::POST, &["volumes", "create"]).with_json(&config)).await
}

/// False if another run has the volume.
async fn take(scope: &Scope, name: &str) -> Result<bool, Refusal> {
    let thing = thing(name);
    if scope.kept.lock().unwrap().contains_key(&thing) {
        return Ok(true);
    }
    let Some(turn) = scope.turns.try_take(vec![thing.clone()]).await? else { return Ok(false) };
    scope.kept.lock().unwrap().insert(thing, turn);
    Ok(true)
}

/// The named volumes in a `HostConfig`, each as a request to make it, and with whether it is written.
fn mounted_in(host: &Value) -> Vec<(Value, bool)> {
    let mut wanted = Vec::new();
    for bind in texts(host, "Binds") {
        if let [name, _, options @ ..] = &Vec::from_iter(bind.split(':'))[..] {
            let is_written = options.iter().flat_map(|options| options.split(',')).all(|option| option != "ro");
            let driver = Some(text(host, "VolumeDriver")).filter(|driver| !driver.is_empty());
            wanted.push((json!({"Name": name, "Driver": driver}), is_written));
        }
    }
    for mount in entries(host, "Mounts").iter().filter(|mount| text(mount, "Type") == "volume") {
        let options = field(mount, "VolumeOptions");
        let driver = field(options, "DriverConfig");
        let config = json!({
            "Name": text(mount, "Source"),
            "Driver": field(driver, "Name"),
            "DriverOpts": field(driver, "Options"),
            "Labels": field(options, "Labels"),
        });
        wanted.push((config, field(mount, "ReadOnly") != true));
    }
    wanted.retain(|(config, _)| !text(config, "Name").is_empty() && !text(config, "Name").contains('/'));
    wanted
}

/// The turns that a new container needs before its volumes are obtained. An empty volume is of no use to a reader.
pub async fn turns_to_read(scope: &Scope, host: &Value) -> Result<Vec<String>, Refusal> {
    let mut things = Vec::new();
    for (config, _) in mounted_in(host).iter().filter(|(_, is_written)| !is_written) {
        let name = text(config, "Name");
        let has_own = scope.relay.find(&["volumes", &scope.names.own(name)]).await?.is_some();
        let existing = scope.relay.find(&["volumes", name]).await?;
        if !has_own && existing.is_some() && is_for_one_run(scope, name, existing.as_ref()) {
            things.push(thing(name));
        }
    }
    Ok(things)
}

/// Obtains the named volumes of a new container, and gives them their real names there.
pub async fn mount_all(scope: &Scope, host: &mut Value) -> Result<(), Refusal> {
    let mut real_names = HashMap::new();
    for (config, _) in mounted_in(host) {
        let name = text(&config, "Name").to_owned();
        real_names.insert(name, name_of(&obtain(scope, config).await?).to_owned());
    }
    replace_sources(host, |source| real_names.get(source).cloned());
    Ok(())
}

pub async fn list(scope: &Scope, request: Request, mut filters: Filters) -> Result<Value, Refusal> {
    let names = filters.take_names();
    let mut listed = scope.relay.ask(filters.put_into(request)).await?;
    let mut volumes = seen(scope, entries(&listed, "Volumes").to_vec()).await?;
    let all = Vec::from_iter(volumes.iter().map(|volume| name_of(volume).to_owned()));
    volumes.retain(|volume| {
        names.matches(scope.names.shown(name_of(volume))) && !all.contains(&scope.names.own(name_of(volume)))
    });
    listed["Volumes"] = volumes.into();
    Ok(listed)
}

pub async fn remove(scope: &Scope, name: &str, mut request: Request) -> Result<(), Refusal> {
    let found = find(scope, name).await?;
    if found.is_none() && !request.has_flag("force") {
        return Err(Refusal::as_engine(StatusCode::NOT_FOUND, format!("get {name}: no such volume")));
    }
    let is_used_by_others = scope.turns.view().await?.used_since(&thing(name)).is_some();
    if let Some(found) = found.filter(|found| name_of(found) != name || !is_used_by_others) {
        request.path[1] = name_of(&found).into();
        scope.relay.ask(request).await?;
        if name_of(&found) == name {
            return Ok(());
        }
    }
    // Otherwise the run would come upon the volume that another run has.
    scope.given_up.lock().unwrap().insert(thing(name));
    Ok(())
}

pub async fn prune(scope: &Scope, request: &Request, mut filters: Filters) -> Result<Value, Refusal> {
    let takes_named = filters.take_flag("all").unwrap_or(request.is_older_than(42) || scope.engine.minor < 42);
    let filter = filters.for_prune()?;
    let unused = scope.relay.ask(Request::get(&["volumes"]).with("filters", r#"{"dangling":["true"]}"#)).await?;
    let view = scope.turns.view().await?;
    let mut deleted = Vec::new();
    for volume in seen(scope, entries(&unused, "Volumes").to_vec()).await? {
        let name = name_of(&volume);
        // The engine prunes no volume whose data is elsewhere.
        let is_plain =
            volume["Driver"] == "local" && volume["Options"].as_object().is_none_or(|options| options.is_empty());
        let is_meant = is_plain && (takes_named || is_nameless(&volume)) && filter.admits(&volume);
        if is_meant && view.used_since(&thing(name)).is_none() && scope.relay.delete(&["volumes", name]).await.is_ok() {
            deleted.push(name.to_owned());
        }
    }
    Ok(json!({"VolumesDeleted": deleted, "SpaceReclaimed": 0}))
}
