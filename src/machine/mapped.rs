//! Cards that are closed to our containers because another container has them.

use bollard::models::ContainerInspectResponse;

use crate::{
    base::RUN_LABEL,
    cards::{Card, CardId, Kind},
    engine::Engine,
    model::Fault,
};

/// Marks the cards that other people's containers have mapped, if that closes them to ours.
pub async fn mark_mapped(engine: &Engine, kind: &Kind, cards: &mut [Card]) -> Result<(), Fault> {
    if !kind.exclusive {
        return Ok(());
    }
    let running = engine.running_containers().await.map_err(|error| engine.fault("list containers", &error))?;
    let theirs = running.iter().filter(|container| container.label(RUN_LABEL).is_none());
    let inspecting = theirs.map(|container| engine.api.inspect_container(&container.id, None));
    let inspected = futures::future::join_all(inspecting).await;
    for container in inspected.into_iter().flatten() {
        let mapped = mapped_in(&container, kind);
        for card in cards.iter_mut().filter(|card| mapped.contains(&card.id)) {
            let name = container.name.as_deref().unwrap_or_default().trim_start_matches('/');
            card.busy.get_or_insert(format!("the container {name} has it"));
        }
    }
    Ok(())
}

fn mapped_in(container: &ContainerInspectResponse, kind: &Kind) -> Vec<CardId> {
    let Some(host) = container.host_config.as_ref().filter(|host| host.privileged != Some(true)) else {
        return Vec::new();
    };
    let nodes = host.devices.iter().flatten().filter_map(|device| kind.minor_of(device.path_on_host.as_ref()?));
    let env = container.config.iter().flat_map(|config| config.env.iter().flatten());
    let named = env.filter_map(|pair| pair.strip_prefix(&**kind.runtime_env.as_ref()?)?.strip_prefix('='));
    let ranges = named.flat_map(|list| list.split(',')).filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse::<CardId>().ok()?..=last.parse::<CardId>().ok()?.min(1023))
    });
    nodes.chain(ranges.flatten()).collect()
}
