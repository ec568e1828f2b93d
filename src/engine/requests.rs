//! Parts of requests that jobrun's containers have in common.

use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountType, MountVolumeOptions};

use crate::{cards::Kinds, lang::docker_flags::RunOptions};

/// A container of our own beside the job's. A vendor's runtime must not give it any card.
pub fn helper(image: &str) -> ContainerCreateBody {
    let kinds = Kinds::default();
    let built_in = kinds.iter().filter_map(|kind| Some(format!("{}={}", kind.runtime_env.as_ref()?, kind.no_cards)));
    ContainerCreateBody {
        image: Some(image.to_owned()),
        user: Some("0".into()),
        working_dir: Some("/".into()),
        env: Some(built_in.collect()),
        host_config: Some(without_network()),
        // With the mode `none` alone, Docker still sets up a network for it, which slows the start.
        network_disabled: Some(true),
        ..Default::default()
    }
}

pub fn without_network() -> HostConfig {
    HostConfig { network_mode: Some("none".into()), ..Default::default() }
}

pub fn host_config(options: &RunOptions) -> HostConfig {
    let host = serde_json::to_value(&options.host).and_then(serde_json::from_value);
    host.expect("the options are spelled as in the API, and checked")
}

pub fn named(volume: &str, target: &str) -> Mount {
    let options = Some(MountVolumeOptions { no_copy: Some(true), ..Default::default() });
    let source = Some(volume.into());
    let target = Some(target.into());
    Mount { typ: Some(MountType::VOLUME), source, target, volume_options: options, ..Default::default() }
}
