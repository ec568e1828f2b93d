//! What a container means without saying so in any way that jobrun leases.

use serde_json::Value;

use super::request::{is_cdi_name_for, is_slice, words};
use crate::{
    cards::{Card, CardPool, Driver, Kind, signs},
    engine::{Engine, host_config},
    lang::docker_flags::RunOptions,
    model::Fault,
    runner::docker::Route,
    shell::Shell,
    wrap::proxy::json::{field, field_mut, list, mounts, push, set_variable, text, texts, variable},
};

/// The engine needs it for `--gpus`.
const GPUS_HOOKS: [&str; 2] =
    ["/usr/bin/nvidia-container-runtime-hook", "/usr/local/bin/nvidia-container-runtime-hook"];

/// Makes a container ask for these cards, as a job's would on this engine.
pub async fn ask_for(
    cards: &[Card],
    pool: &CardPool,
    config: &mut Value,
    engine: &Engine,
    machine: &dyn Shell,
) -> Result<(), Fault> {
    let kind = &pool.kind;
    let has_hook = !machine.existing(GPUS_HOOKS.map(String::from).into()).await?.is_empty();
    let mut routes = Route::candidates(engine, pool, machine).await?.into_iter();
    let route = routes.find(|route| *route != Route::Gpus || has_hook).unwrap_or(Route::Nodes);
    let mut flags = route.flags_for_cards(kind, cards);
    flags.extend(pool.groups.iter().map(|group| format!("--group-add={group}")));
    if route == Route::Nodes {
        let nodes = cards.iter().filter_map(|card| kind.node(card.minor)).chain(kind.shared_nodes.iter().cloned());
        flags.extend(nodes.filter(|node| pool.has(node)).map(|node| format!("--device={node}")));
        let is_free = |path: &String| mounts(field(config, "HostConfig")).all(|(_, target)| target != path);
        let driver = Driver::find(kind, machine).await?.mounts.into_iter().filter(is_free);
        flags.extend(driver.map(|path| format!("--volume={path}:{path}:ro")));
    }
    let mut options = RunOptions::default();
    options.extend_checked(&flags);
    options.env.iter().for_each(|(name, value)| set_variable(config, name, value.as_deref().unwrap_or_default()));
    let added = serde_json::json!(host_config(&options));
    let host = field_mut(config, "HostConfig");
    for name in ["Devices", "DeviceRequests", "Binds", "GroupAdd"] {
        list(&added, name).iter().for_each(|entry| push(host, name, entry.clone()));
    }
    if let Route::Runtime(name) = route {
        *field_mut(host, "Runtime") = name.into();
    }
    Ok(())
}

/// The slices of cards in MIG mode that a container names.
pub fn slices(config: &Value, kind: &Kind) -> Vec<String> {
    let variables =
        [&kind.runtime_env, &kind.visible_env].into_iter().flatten().filter_map(|name| variable(config, name));
    let requested =
        list(field(config, "HostConfig"), "DeviceRequests").iter().flat_map(|request| texts(request, "DeviceIDs"));
    variables
        .chain(requested)
        .flat_map(|list| words(list, kind))
        .filter(|word| is_slice(word))
        .map(String::from)
        .collect()
}

/// The first node, CDI name or variable that looks like one for an accelerator, and that none of `kinds` has.
pub fn sign_of_unknown_kind(config: &Value, kinds: &[&Kind]) -> Option<String> {
    let host = field(config, "HostConfig");
    let is_unknown_node = |path: &&str| {
        let is_known = |kind: &Kind| kind.has_cards_in(path) || kind.shared_nodes.iter().any(|node| node == path);
        signs::looks_like_node(path) && !kinds.iter().any(|kind| is_known(kind))
    };
    let is_unknown_variable = |name: &&str| {
        signs::looks_like_variable(name, variable(config, name).unwrap_or_default())
            && !kinds.iter().any(|kind| kind.reads(name))
    };
    let by_cdi = list(host, "DeviceRequests").iter().filter(|request| text(request, "Driver") == "cdi");
    let mut cdi_names = by_cdi.flat_map(|request| texts(request, "DeviceIDs"));
    let node = list(host, "Devices").iter().map(|device| text(device, "PathOnHost")).find(is_unknown_node);
    node.or_else(|| cdi_names.find(|name| !kinds.iter().any(|kind| is_cdi_name_for(name, kind))))
        .or_else(|| texts(config, "Env").filter_map(|entry| entry.split('=').next()).find(is_unknown_variable))
        .map(String::from)
}
