//! `container.build`.

use serde_json::json;

use crate::support::*;

const DOCKERFILE: &str =
    "ARG BASE\r\nFROM $BASE\r\nARG WORD\r\nCOPY . /context\r\nRUN echo $WORD $(cat /unique) >/word\r\n";

#[test]
fn an_image_is_rebuilt_only_when_its_context_arguments_or_base_change() {
    let sandbox = Sandbox::new();
    let base = format!("test/base-{}", fastrand::u32(..));
    let set_base = |content: &str| {
        sandbox.write("image/unique", content);
        docker(&format!("tag {} {base}", import_image(&sandbox, "busybox", &[])));
    };
    set_base("one");
    sandbox.write("ci/box/Dockerfile", format!("\u{feff}{DOCKERFILE}"));
    sandbox.sh(
        r"cd ci/box; mkdir out; touch tool a.log out/{big,keep}; printf '*.log\r\nout\r\n!out/keep\r\n' >.dockerignore",
    );
    sandbox.config(&format!("rewrite: {{vendor.example/base: {base}}}")).write(
        "ci/job.yml",
        "params: {word: {default: hello}}\ncontainer:\n  build: {context: box, args: {BASE: vendor.example/base, WORD: '${{ params.word }}'}}
phases: [{run: 'echo \"<$(cat /word)>\" $(cd /context; find . -type f | sort)'}]",
    );
    let run = |flags: &str| sandbox.jobrun(&format!("ci/job.yml {flags}"));
    run("").passes().says("image: building").says("<hello one> ./.dockerignore ./Dockerfile ./out/keep ./tool\n");
    sandbox.sh("cd ci/box; touch -d tomorrow tool; echo changed | tee a.log out/big");
    run("").passes().says("is up to date");
    run("-p word=bye").passes().says("<bye one>");
    set_base("two");
    run("").passes().says("<hello two>");
    let families = ["echo new >ci/box/tool", "chmod +x ci/box/tool"].map(|change| {
        sandbox.sh(change);
        run("").passes().stdout.split_once("image: building ").unwrap().1.split(':').next().unwrap().to_owned()
    });
    assert_eq!(docker(&format!("images -q {}", families[1])).lines().count(), 3);
}

#[test]
fn a_broken_build_is_the_changes_doing_only_if_it_comes_from_a_source() {
    let sandbox = Sandbox::new();
    sandbox.write("src/ci/Dockerfile.cpu", "FROM test/busybox\nRUN echo 'no such package' && false\n");
    let run = |build: &str| {
        sandbox.run(&format!(
            "sources: {{s: {{path: src, into: s}}}}\ncontainer: {{build: {{{build}}}}}\nphases: [{{run: 'true'}}]"
        ))
    };
    run("source: s, context: ci, dockerfile: Dockerfile.cpu")
        .ends("failed", 1, "non-zero code")
        .says("\nno such package\n");
    run("context: src/ci, dockerfile: Dockerfile.cpu").faults("image", "non-zero code");
    assert!(!docker("images -q -f dangling=true -f label=jobrun.build").is_empty(), "its leftovers can be found");
    sandbox.sh("ln -s $PWD/src/ci src/outside");
    run("source: s, context: outside, dockerfile: Dockerfile.cpu").ends("failed", 1, "leads out of the source");
    run("source: t").is_refused("no source named `t`");
    run("context: nowhere").is_refused("there is no directory");
}

/// With containerd's store, a prune would break the pulls and commits of other jobs.
#[test]
fn gc_removes_the_old_leftovers_of_builds_without_a_prune() {
    let sandbox = Sandbox::new();
    let proxy = EngineProxy::start(&sandbox, |_| None);
    let files = Engine::shared().path("busybox.tar").display().to_string();
    let load_nameless = |created: &str, label: &str| {
        let layer = sandbox.sh(&format!("cp {files} layer.tar; sha256sum <layer.tar | head -c 64"));
        let config = json!({
            "created": created, "os": "linux", "config": {"Labels": {label: "x"}},
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{layer}")]},
        });
        sandbox.write("config.json", config.to_string());
        sandbox.write("manifest.json", json!([{"Config": "config.json", "Layers": ["layer.tar"]}]).to_string());
        sandbox.sh("tar -c manifest.json config.json layer.tar | docker load | grep -o 'sha256:.*'")
    };
    let long_ago = "2020-01-01T00:00:00Z";
    let old = load_nameless(long_ago, "jobrun.build");
    let new = load_nameless(&jiff::Timestamp::now().to_string(), "jobrun.build");
    let foreign = load_nameless(long_ago, "theirs");
    sandbox.jobrun("gc").exits(0);
    let left = docker("images -aq --no-trunc");
    assert_eq!([&old, &new, &foreign].map(|id| left.contains(id)), [false, true, true]);
    // The test above would take this for its own build's leftover.
    docker(&format!("rmi {new}"));
    assert!(!proxy.requests().iter().any(|request| request.path.contains("prune?")));
}
