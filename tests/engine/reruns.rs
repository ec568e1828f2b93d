//! A rerun in another home, on an engine with another image store.

use crate::support::*;

/// A home that has only this run's record, and an engine of its own with containerd's store.
fn elsewhere(ran: &Ran) -> (Sandbox, Engine) {
    let other = Sandbox::new().with_builders();
    let engine = Engine::configured(other.root(), "28-containerd", |_| {});
    other.env("DOCKER_HOST", engine.address());
    other.sh(&format!("mkdir -p home/runs; cp -r {} home/runs", ran.record.display()));
    (other, engine)
}

#[test]
fn a_pulled_image_is_the_same_in_another_store() {
    let sandbox = Sandbox::new();
    let registry = Registry::start(&sandbox);
    let image = format!("{}/team/image", registry.host);
    sandbox.write(".docker/config.json", registry::login(&registry.host).to_string());
    let first = sandbox.run(&format!("container: {image}\nphases: [{{run: exit 3}}]"));
    let (other, engine) = elsewhere(first.exits(3));
    other.write(".docker/config.json", registry::login(&registry.host).to_string());
    // A runner of the same name has other options in this home.
    other.config("runners: {docker: {docker: '', options: -e SITE=other}}");
    other.jobrun("rerun last").exits(3);
    let id = format!("image inspect --format {{{{.Id}}}} {image}");
    assert_ne!(engine.docker(&id), docker(&id));

    engine.docker(&format!("tag test/busybox {image}"));
    other.jobrun("rerun last").ends("fault", 2, "this has changed: the image");
}

#[test]
fn a_built_image_is_compared_by_its_inputs() {
    let sandbox = Sandbox::new().with_builders();
    sandbox.write("image/unique", fastrand::u32(..).to_string());
    let base = import_image(&sandbox, "busybox", &[]);
    docker(&format!("save -o {} {base}", sandbox.path("base.tar").display()));
    let write_context = |home: &Sandbox| {
        let unique = "cat /proc/sys/kernel/random/uuid >/unique";
        home.write("ci/box/Dockerfile", format!("FROM {base}\nCOPY . /context\nRUN {unique}\n"));
        home.sh("cd ci/box; echo out >.dockerignore; echo $PWD >out; echo 1 >tool");
    };
    write_context(&sandbox);
    let phases = "phases: [{each: [a, b], run: 'echo ran $JOBRUN_ITEM; [ $JOBRUN_ITEM = a ]'}]";
    sandbox.write("ci/job.yml", format!("container: {{pull: never, build: {{context: box}}}}\n{phases}"));
    let first = sandbox.jobrun("ci/job.yml --sha abcd");
    let (other, engine) = elsewhere(first.exits(1));
    engine.docker(&format!("load -i {}", sandbox.path("base.tar").display()));
    drop(sandbox);

    let rerun = || other.jobrun(&format!("rerun {} --failed", first.run));
    rerun().is_refused("there is no directory");
    write_context(&other);
    // It has not passed in this image.
    rerun().exits(1).says("ran a").says("ran b");
    other.sh("echo 2 >ci/box/tool");
    rerun().ends("fault", 2, "this has changed: the build's context (");
    other.sh("echo ENV A=1 >>ci/box/Dockerfile");
    engine.docker(&format!("tag test/busybox {base}"));
    rerun().ends("fault", 2, &format!("this has changed: the Dockerfile, the base image {base}, the build's context"));
}

#[test]
fn a_mounted_checkout_must_be_the_same() {
    let sandbox = Sandbox::new();
    sandbox.sh("git init -q code; cd code; echo 1 >f; git add f; git commit -qm 1");
    let first = sandbox.run("container: {image: test/full, options: -v ./code:/code}\nphases: [{run: exit 3}]");
    let other = Sandbox::new();
    other.sh(&format!("mkdir -p home/runs; cp -r {} home/runs", first.exits(3).record.display()));
    other.sh(&format!("git clone -q {}", sandbox.path("code").display()));
    sandbox.sh("cd code; echo 3 >f; git commit -qam 3");
    sandbox.jobrun("rerun last").ends("fault", 2, "this has changed: the mounted checkouts");
    drop(sandbox);
    let rerun = || other.jobrun(&format!("rerun {}", first.run));
    rerun().exits(3);
    for change in ["echo 2 >f", "git commit -qam 2"] {
        other.sh(&format!("cd code; {change}"));
        rerun().ends("fault", 2, "this has changed: the mounted checkouts");
    }
}
