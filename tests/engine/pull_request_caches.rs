//! A pull request's cache starts from its base, on every runner. `tests/cli` has copies that go wrong.

use serde_json::{Value, json};

use crate::support::{
    cache::{LIST, in_cache, start_in_cache, start_with_cache},
    *,
};

const MEBIBYTE: &str = "head -c 1048576 /dev/urandom";

fn configure(sandbox: &Sandbox, runner: &Value, limits: Value) {
    sandbox.config(&json!({"runners": {"only": runner}, "limits": limits}).to_string());
}

fn each_starts_from_the_base_and_keeps_its_writes(sandbox: &Sandbox, runner: Value) {
    configure(sandbox, &runner, json!({}));
    in_cache(sandbox, "--pr 1", &format!("{LIST}; touch early")).says("<>");
    in_cache(sandbox, "", &format!("{LIST}; mkdir d; echo base >d/f; touch -t 200001010000 .old; ln -s d/f link"))
        .says("<>");
    let show = format!("{LIST}; echo \"<$(echo $(cat link)) $(date -r .old +%Y)>\"");
    in_cache(sandbox, "--pr 2", &format!("{show}; echo two >>d/f; touch own"))
        .says("<.old d link>")
        .says("<base 2000>");
    in_cache(sandbox, "--pr 3", &show).says("<.old d link>").says("<base 2000>").says("as a copy of the base");
    in_cache(sandbox, "", &format!("{show}; echo later >>d/f")).says("<.old d link>").says("<base 2000>");
    in_cache(sandbox, "--pr 2", &show).says("<.old d link own>").says("<base two 2000>").never_says("as a copy");
}

#[test]
fn locally() {
    each_starts_from_the_base_and_keeps_its_writes(&Sandbox::new(), json!({"docker": Engine::shared().address()}));
}

#[test]
fn over_tls() {
    let runner = json!({"docker": "tcp://127.0.0.1", "tls": Engine::shared().path("tls")});
    each_starts_from_the_base_and_keeps_its_writes(&Sandbox::new(), runner);
}

#[test]
fn on_host() {
    each_starts_from_the_base_and_keeps_its_writes(&Sandbox::new(), json!({"host": true}));
}

#[test]
fn on_cluster() {
    each_starts_from_the_base_and_keeps_its_writes(&Sandbox::on_cluster(), Cluster::shared().runner());
}

#[test]
fn a_shared_cache_is_one_for_all_pull_requests() {
    let sandbox = Sandbox::new();
    let run = |flags, script: &str| {
        start_with_cache(&sandbox, "caches: {c: {path: kept, shared: true}}", flags, script).finish()
    };
    run("--pr 1", "touch one").passes();
    run("--pr 2", LIST).passes().says("<one>");
    run("", LIST).passes().says("<>");
}

#[test]
fn any_image_and_any_user_gets_the_copy() {
    let sandbox = Sandbox::new();
    let run = |container: &str, flags: &str, script: &str| {
        start_with_cache(&sandbox, &format!("caches: {{c: kept}}\ncontainer: {{{container}}}"), flags, script).finish()
    };
    run("image: test/full, user: app", "", "umask 077; mkdir d; echo base >d/f").passes();
    let containers =
        ["image: test/bash", "image: test/busybox, user: '4321'", "image: test/full, options: --cap-drop ALL"];
    for (number, container) in (1..).zip(containers) {
        let script = "echo own >>d/f; read -r line <d/f; echo \"<$line>\"";
        run(container, &format!("--pr {number}"), script).passes().says("<base>");
    }
}

#[test]
fn copies_never_push_out_their_base() {
    let sandbox = Sandbox::new();
    let engine = Engine::private(&sandbox);
    for runner in [json!({"docker": engine.address()}), json!({"host": true})] {
        configure(&sandbox, &runner, json!({"job_caches": "1500k"}));
        in_cache(&sandbox, "", &format!("{MEBIBYTE} >base"));
        let mut running = start_in_cache(&sandbox, "--pr 1", &format!("{MEBIBYTE} >own; echo ready; sleep 600"));
        running.wait_for("ready\n");
        in_cache(&sandbox, "--pr 2", LIST).says("<base>");
        sandbox.jobrun("gc").exits(0);
        sandbox.jobrun("doctor").says("-main-").says("-pr1-").never_says("-pr2-");
        running.signal(nix::sys::signal::SIGTERM);
        running.finish();
    }
}

#[test]
fn a_copy_takes_the_room_of_older_copies_and_never_fills_the_disk() {
    let sandbox = Sandbox::new();
    let _disk = Disk::mount(&sandbox, "home", "size=32m");
    configure(&sandbox, &json!({"host": true}), json!({"min_free": "4m"}));
    in_cache(&sandbox, "", "head -c 9M /dev/zero >base");
    in_cache(&sandbox, "--pr 1", LIST).says("<base>");
    let mut running = start_in_cache(&sandbox, "--pr 2", &format!("{LIST}; sleep 600"));
    running.wait_for("<base>").wait_for("removed v1-c-pr1-");
    in_cache(&sandbox, "--pr 3", LIST).says("<>").says("too little room");
    running.signal(nix::sys::signal::SIGTERM);
    running.finish();
}

#[test]
fn a_cluster_removes_old_copies_that_no_job_can_be_using() {
    let sandbox = Sandbox::on_cluster();
    let mut runner = Cluster::shared().runner();
    runner["kubernetes"]["caches"] = json!({"host_path": sandbox.path("store")});
    configure(&sandbox, &runner, json!({"job_caches": "1500k"}));
    in_cache(&sandbox, "", &format!("{MEBIBYTE} >base"));
    for flags in ["--pr 1", "--pr 2"] {
        in_cache(&sandbox, flags, LIST).says("<base>");
    }
    sandbox.sh("cd store/pull-requests-v1/*-pr2-*.until; mv * 1");
    in_cache(&sandbox, "--pr 3", LIST).says("<base>");
    assert_eq!(
        sandbox.sh("find store -name base | grep -oE -- '-(main|pr[0-9])-' | sort | xargs"),
        "-main- -pr1- -pr3-"
    );
}

#[test]
fn a_claim_is_copied_without_cards_and_under_the_restricted_policy_of_a_cluster() {
    let sandbox = Sandbox::on_cluster();
    let cluster = Cluster::shared();
    cluster.kubectl("create namespace copies");
    cluster.kubectl("label namespace copies pod-security.kubernetes.io/enforce=restricted");
    eventually("the account", || cluster.kubectl("get serviceaccounts -n copies -o name").contains("default"));
    sandbox.sh("mkdir -m 777 volume");
    let size = json!({"storage": "1Gi"});
    let volume = json!({"capacity": size, "hostPath": {"path": sandbox.path("volume")}});
    let claim = json!({"resources": {"requests": size}, "volumeName": "copies"});
    for (kind, mut spec) in [("PersistentVolume", volume), ("PersistentVolumeClaim", claim)] {
        spec["accessModes"] = json!(["ReadWriteMany"]);
        spec["storageClassName"] = "".into();
        let object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "copies"}, "spec": spec});
        cluster.kubectl(&format!("create -n copies -f {}", sandbox.write("object.json", object.to_string()).display()));
    }
    let runner = json!({"kubeconfig": cluster.path("admin"), "namespace": "copies", "caches": {"claim": "copies"}});
    let kinds = json!({"cuda": {"resource": "example.com/none"}});
    sandbox.config(&json!({"runners": {"only": {"kubernetes": runner}}, "device_kinds": kinds}).to_string());
    let keys = "caches: {c: kept}\ncontainer: {image: test/full, user: 1234}";
    start_with_cache(&sandbox, keys, "", "touch base").finish().passes();
    let without_cards = format!("{keys}\ndevices: {{kind: cuda, wait: 3s}}");
    let ran = start_with_cache(&sandbox, &without_cards, "--pr 1", "true").finish();
    ran.faults("device", "Insufficient").says("as a copy of the base");
    start_with_cache(&sandbox, keys, "--pr 1", LIST).finish().passes().says("<base>").never_says("as a copy");
}
