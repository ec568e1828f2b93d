//! What a container asks for, and what it is made with. The machine has eight cards, of which 0 to 3 are someone else's.

use std::sync::Arc;

use expect_test::expect;
use serde_json::{Value, json};

use super::{
    request::{CardRequest, Surroundings},
    rewrite::Assignment,
};
use crate::{
    cards::{Card, CardPool, Kinds, queue::fake::FakeBoard},
    engine::host_config,
    lang::docker_flags::RunOptions,
    wrap::{
        cards::Grant,
        held_cards::{HeldCard, Wanted},
        proxy::json::variable,
    },
};

async fn pool(kind: &str) -> CardPool {
    let mut kind = Kinds::default().find(kind).unwrap().clone();
    Arc::make_mut(&mut kind).tool = None;
    let mut pool = CardPool::find(&kind, Some(&[0, 1, 2, 3, 4, 5, 6, 7]), &FakeBoard::new(8, 0)).await.unwrap();
    pool.cards.iter_mut().for_each(|card| card.uuid = Some(format!("GPU-{}a", card.id)));
    pool
}

/// The request that the `docker` command would send for these flags.
fn config(flags: &str) -> Value {
    let mut options = RunOptions::default();
    options.extend_checked(&shlex::split(flags).unwrap());
    let env = options.env.iter().map(|(name, value)| format!("{name}={}", value.as_deref().unwrap_or_default()));
    json!({"Env": Vec::from_iter(env), "HostConfig": host_config(&options)})
}

fn assignment(pool: &CardPool, config: &Value, image: &Value) -> Option<Assignment> {
    let nodes = (0..8).map(|minor| (minor, format!("195:{minor}"))).collect();
    let surroundings = Surroundings { image, default_runtime: "runc", nodes, ..Surroundings::default() };
    let request = Some(CardRequest::read(config, &surroundings, &pool.kind)).filter(CardRequest::can_open_cards)?;
    let names = match request.wanted(pool) {
        Wanted::Named(names) => names.into_iter().map(Some).collect(),
        _ => vec![None; 4],
    };
    let held = |(name, card): (Option<String>, &Card)| HeldCard { name, ..HeldCard::new(card.clone()) };
    let cards = names.into_iter().zip(&pool.cards[4..]).map(held).collect();
    Some(Assignment { request, grant: Grant { pool: pool.clone(), cards } })
}

fn describe(config: &Value) -> String {
    let entries = |name: &str| config["HostConfig"][name].as_array().cloned().unwrap_or_default();
    let word = |value: &Value| value.to_string().replace(['"', '[', ']'], "");
    let mut words = Vec::new();
    words.extend(entries("DeviceRequests").iter().map(|one| format!("{}:{}", one["Count"], word(&one["DeviceIDs"]))));
    words.extend(
        entries("Devices").iter().map(|one| format!("{}>{}", word(&one["PathOnHost"]), word(&one["PathInContainer"]))),
    );
    words.extend(entries("Binds").iter().chain(&entries("DeviceCgroupRules")).map(word));
    let variables = config["Env"].as_array().unwrap().iter().map(word).filter(|entry| entry.contains("VISIBLE"));
    words.extend(variables.map(|entry| entry.replace("_VISIBLE_DEVICES", "")));
    words.join(" ")
}

async fn rewritten(kind: &str, cases: &[&str]) -> String {
    let pool = pool(kind).await;
    let line = |flags: &&str| {
        let mut config = config(&flags.replace('~', "_VISIBLE_DEVICES"));
        let Some(assignment) = assignment(&pool, &config, &Value::Null) else {
            return format!("{flags}\n    no cards\n");
        };
        if let Some(word) = assignment.request.unknown_word() {
            return format!("{flags}\n    refused for {word}\n");
        }
        assignment.rewrite_container(&mut config, None);
        format!("{flags}\n    cards {}: {}\n", variable(&config, "JOBRUN_DEVICES").unwrap(), describe(&config))
    };
    cases.iter().map(line).collect()
}

#[tokio::test]
async fn every_way_to_ask_for_nvidia_cards_is_rewritten() {
    let cases = [
        "--gpus all",
        "--gpus 2",
        "--gpus '\"device=1,0\"' -e CUDA~=1",
        "--gpus '\"device=2,GPU-2a\"' -e CUDA~=GPU-2 --device /dev/nvidia2",
        "--gpus all -e CUDA~=3,2",
        "--gpus device=0 -e NVIDIA~=all",
        "--gpus all --device /dev/nvidia0",
        "--device nvidia.com/gpu=gpu0 --device other.com/nic=0",
        "--device nvidia.com/gpu=all",
        "--runtime nvidia -e NVIDIA~=0,1",
        "-e CUDA~=1",
        "--privileged",
        "--privileged --gpus '\"device=2,3\"' -e CUDA~=3",
        "--privileged -e CUDA~=",
        "-e NVIDIA~=void -e CUDA~=-1 --device /dev/nvidiactl",
        "--gpus device=MIG-1f",
        "-e NVIDIA~=nvidia.com/gpu=0",
        "-e NVIDIA~=runtime.nvidia.com/gpu=all",
        "--gpus device=nvidia.com/gpu=1",
        "-e NVIDIA~=0,first",
        "--gpus 1 -e CUDA~=0x1",
        "--runtime nvidia -e CUDA_VERSION=8.0",
        "--runtime nvidia -e CUDA_VERSION=12.0 -e NVIDIA_REQUIRE_CUDA=cuda",
        "--runtime nvidia -v /dev/null:/var/run/nvidia-container-devices/1",
        "--device-cgroup-rule 'c 195:* rw'",
        "--device-cgroup-rule 'c 195:* rw' -v /dev:/dev -e CUDA~=1",
        "--device-cgroup-rule 'c 195:* rw' --gpus 1",
        "--device-cgroup-rule 'c 195:0 rwm' --device /dev/nvidia0",
        "--device-cgroup-rule 'c 195:255 rwm'",
        "--device-cgroup-rule 'c 189:* rw' -v /dev:/dev",
    ];
    expect![[r#"
        --gpus all
            cards 4,5,6,7: 0:4,5,6,7
        --gpus 2
            cards 4,5: 0:4,5
        --gpus '"device=1,0"' -e CUDA~=1
            cards 4,5: 0:4,5 CUDA=1
        --gpus '"device=2,GPU-2a"' -e CUDA~=GPU-2 --device /dev/nvidia2
            cards 4: 0:4 /dev/nvidia4>/dev/nvidia4 CUDA=0
        --gpus all -e CUDA~=3,2
            cards 4,5: 0:4,5 CUDA=0,1
        --gpus device=0 -e NVIDIA~=all
            cards 4: 0:4 NVIDIA=4
        --gpus all --device /dev/nvidia0
            cards 4,5,6,7: 0:4,5,6,7 /dev/nvidia4>/dev/nvidia4
        --device nvidia.com/gpu=gpu0 --device other.com/nic=0
            cards 4: 0:nvidia.com/gpu=4,other.com/nic=0
        --device nvidia.com/gpu=all
            cards 4,5,6,7: 0:nvidia.com/gpu=4,nvidia.com/gpu=5,nvidia.com/gpu=6,nvidia.com/gpu=7
        --runtime nvidia -e NVIDIA~=0,1
            cards 4,5: NVIDIA=4,5
        -e CUDA~=1
            no cards
        --privileged
            cards 4,5,6,7: CUDA=4,5,6,7
        --privileged --gpus '"device=2,3"' -e CUDA~=3
            cards 4,5: 0:4,5 CUDA=5
        --privileged -e CUDA~=
            cards 4,5,6,7: CUDA=
        -e NVIDIA~=void -e CUDA~=-1 --device /dev/nvidiactl
            no cards
        --gpus device=MIG-1f
            no cards
        -e NVIDIA~=nvidia.com/gpu=0
            cards 4: NVIDIA=4
        -e NVIDIA~=runtime.nvidia.com/gpu=all
            cards 4,5,6,7: NVIDIA=4,5,6,7
        --gpus device=nvidia.com/gpu=1
            cards 4: 0:4
        -e NVIDIA~=0,first
            refused for first
        --gpus 1 -e CUDA~=0x1
            refused for 0x1
        --runtime nvidia -e CUDA_VERSION=8.0
            cards 4,5,6,7: NVIDIA=4,5,6,7
        --runtime nvidia -e CUDA_VERSION=12.0 -e NVIDIA_REQUIRE_CUDA=cuda
            no cards
        --runtime nvidia -v /dev/null:/var/run/nvidia-container-devices/1
            cards 4: /dev/null:/var/run/nvidia-container-devices/4
        --device-cgroup-rule 'c 195:* rw'
            cards 4,5,6,7: c 195:* rw CUDA=4,5,6,7
        --device-cgroup-rule 'c 195:* rw' -v /dev:/dev -e CUDA~=1
            cards 4: /dev:/dev c 195:* rw CUDA=4
        --device-cgroup-rule 'c 195:* rw' --gpus 1
            cards 4: 0:4 c 195:* rw
        --device-cgroup-rule 'c 195:0 rwm' --device /dev/nvidia0
            cards 4: /dev/nvidia4>/dev/nvidia4 c 195:4 rwm
        --device-cgroup-rule 'c 195:255 rwm'
            no cards
        --device-cgroup-rule 'c 189:* rw' -v /dev:/dev
            no cards
    "#]]
    .assert_eq(&rewritten("cuda", &cases).await);
}

#[tokio::test]
async fn every_way_to_ask_for_ascend_chips_is_rewritten() {
    let cases = [
        "--device /dev/davinci2 --device /dev/davinci_manager --device /dev/davinci3:/dev/davinci0",
        "-e ASCEND~=0-1",
        "--privileged -v /dev/davinci1:/dev/davinci1:rw -v /dev:/dev",
        "--privileged -e ASCEND_RT~=0,1",
        "--gpus all -e CUDA~=0",
        "-e ASCEND~=Ascend910-0,Ascend910-1",
        "-e ASCEND~=Ascend910-2c-100-1",
    ];
    expect![[r#"
        --device /dev/davinci2 --device /dev/davinci_manager --device /dev/davinci3:/dev/davinci0
            cards 4,5: /dev/davinci4>/dev/davinci4 /dev/davinci_manager>/dev/davinci_manager /dev/davinci5>/dev/davinci0
        -e ASCEND~=0-1
            cards 4,5: ASCEND=4,5
        --privileged -v /dev/davinci1:/dev/davinci1:rw -v /dev:/dev
            cards 4: /dev/davinci4:/dev/davinci4:rw /dev:/dev ASCEND_RT=4
        --privileged -e ASCEND_RT~=0,1
            cards 4,5: ASCEND_RT=4,5
        --gpus all -e CUDA~=0
            no cards
        -e ASCEND~=Ascend910-0,Ascend910-1
            cards 4,5: ASCEND=4,5
        -e ASCEND~=Ascend910-2c-100-1
            refused for Ascend910-2c-100-1
    "#]]
    .assert_eq(&rewritten("ascend", &cases).await);
}

#[tokio::test]
async fn an_images_variable_and_fields_in_another_letter_case_count() {
    let pool = pool("cuda").await;
    let image = json!({"Env": ["NVIDIA_VISIBLE_DEVICES=all"]});
    let mut config =
        json!({"env": ["A=b"], "hostconfig": {"runtime": "nvidia", "devices": [{"pathonhost": "/dev/nvidia0"}]}});
    assignment(&pool, &config, &image).unwrap().rewrite_container(&mut config, None);
    assert_eq!(config["env"], json!(["A=b", "NVIDIA_VISIBLE_DEVICES=4", "JOBRUN_DEVICES=4"]));
    assert_eq!(config["hostconfig"]["devices"][0]["pathonhost"], "/dev/nvidia4");
    assert!(assignment(&pool, &json!({"Env": ["NVIDIA_VISIBLE_DEVICES=none"]}), &image).is_none());
}

#[tokio::test]
async fn a_command_in_the_container_names_cards_as_the_container_did() {
    let pool = pool("cuda").await;
    let exec = |flags: &str, value: &str| {
        let mut exec = json!({"Env": [format!("CUDA_VISIBLE_DEVICES={value}")]});
        assignment(&pool, &config(flags), &Value::Null).unwrap().rewrite_exec(&mut exec).ok()?;
        variable(&exec, "CUDA_VISIBLE_DEVICES").map(String::from)
    };
    assert_eq!(exec("--gpus '\"device=2,3\"'", "1").unwrap(), "1");
    assert_eq!(exec("--gpus all -e CUDA_VISIBLE_DEVICES=2,3", "3").unwrap(), "1");
    assert_eq!(exec("--privileged -e CUDA_VISIBLE_DEVICES=2,3", "3").unwrap(), "5");
    assert_eq!(exec("--privileged", "0,4").unwrap(), "4,5");
    assert_eq!(exec("--privileged -e CUDA_VISIBLE_DEVICES=2,3", "0"), None);
}

#[tokio::test]
async fn iluvatars_runtime_gives_no_card_without_a_lease() {
    expect![[r#"
        --runtime iluvatar
            cards 4,5,6,7: IX=4,5,6,7
        --runtime iluvatar --device /dev/iluvatar0
            cards 4: /dev/iluvatar4>/dev/iluvatar4 IX=4
    "#]]
    .assert_eq(&rewritten("corex", &["--runtime iluvatar", "--runtime iluvatar --device /dev/iluvatar0"]).await);
}

#[tokio::test]
async fn ascends_list_rises_even_if_an_earlier_container_has_its_last_cards() {
    let pool = pool("ascend").await;
    let mut config = config("--privileged -e ASCEND_RT_VISIBLE_DEVICES=0,1,2,3");
    let mut assignment = assignment(&pool, &config, &Value::Null).unwrap();
    for (held, name) in assignment.grant.cards.iter_mut().zip(["2", "3", "0", "1"]) {
        held.name = Some(name.into());
    }
    assignment.rewrite_container(&mut config, None);
    assert_eq!(describe(&config), "ASCEND_RT=4,5,6,7");
}
