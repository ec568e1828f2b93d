//! A tag that a wrapped run has built, pulled or named means that image for the rest of the run.

use crate::support::*;

/// `build TAG [BASE]` makes an image that has the run's name in `/code`, or in `/more` if it has a base.
fn with_builder(buildkit: u8, me: &str, script: &str) -> String {
    format!(
        r#"export DOCKER_BUILDKIT={buildkit}; mkdir -p {me}; cd {me}
        build() {{
          echo {me} >me; printf 'FROM %s\nCOPY me %s\n' ${{2:-test/busybox}} $([ $2 ] && echo /more || echo /code) >Dockerfile
          docker build --network none ${{1:+-t $1}} --iidfile id .
        }}
        {script}"#
    )
}

fn machine() -> (Sandbox, Engine) {
    let sandbox = Sandbox::new();
    install_plugins(&sandbox);
    let engine = sandbox.own_engine();
    (sandbox, engine)
}

fn a_run_keeps_the_image_that_it_has_built(buildkit: u8) {
    let (sandbox, engine) = machine();
    let first = "build app; cp id app-id; reach built; await replaced
        is a docker run --rm app cat /code; is $(<app-id) docker images -q --no-trunc app
        is [app:latest] docker inspect -f '{{.RepoTags}}' app
        build derived app; is 'a a' docker run --rm derived cat /code /more
        docker save app -o app.tar; tar -xOf app.tar manifest.json | grep app:latest
        reach used; await pruned
        is a docker run --rm app cat /code; docker rmi app; fails docker run --pull never app true
        docker load -i app.tar; is a docker run --rm app cat /code";
    let second = "await built; is '' docker images -q app; fails docker run --pull never app true
        build app; reach replaced; await used; is b docker run --rm app cat /code
        docker image prune -af; is '' docker images -q app; reach pruned";
    let [first, second] = [("a", first), ("b", second)].map(|(me, script)| with_builder(buildkit, me, script));
    sandbox.side_by_side([&first, &second]);
    assert_eq!(engine.everything(), [""; 0]);
    assert_eq!(engine.docker("run --rm derived cat /more"), "a", "images outlast their run");
}

#[test]
fn a_run_keeps_the_image_that_the_old_builder_has_built() {
    a_run_keeps_the_image_that_it_has_built(0);
}

#[test]
fn a_run_keeps_the_image_that_buildkit_has_built() {
    a_run_keeps_the_image_that_it_has_built(1);
}

#[test]
fn a_name_that_another_run_takes_over_still_means_what_it_did_also_to_buildkit() {
    let (sandbox, engine) = machine();
    let first = with_builder(0, "a", "build test/full; reach built; await done");
    let second = "await built; docker run --rm test/full bash -c 'test ! -e /code'
        printf 'FROM test/full\nRUN test ! -e /code' | docker buildx build --network none -; reach done";
    sandbox.side_by_side([&first, second]);
    assert_eq!(engine.docker("run --rm test/full cat /code"), "a");
}

#[test]
fn neither_buildkit_nor_the_old_builder_nor_a_save_finds_an_image_that_only_another_run_has_built() {
    let (sandbox, engine) = machine();
    // Nothing listens there.
    sandbox.env("IMAGE", "127.0.0.1:1/app");
    for buildkit in [0, 1] {
        let first = format!(
            "build $IMAGE-{buildkit}; reach built{buildkit}; await done{buildkit}; build derived $IMAGE-{buildkit}"
        );
        let second = format!(
            "await built{buildkit}; fails docker save -o tar $IMAGE-{buildkit}; fails build derived $IMAGE-{buildkit}; reach done{buildkit}"
        );
        sandbox.side_by_side([&with_builder(buildkit, "a", &first), &with_builder(buildkit, "b", &second)]);
        assert_eq!(engine.docker(&format!("run --rm --pull never 127.0.0.1:1/app-{buildkit} cat /code")), "a");
    }
}

#[test]
fn an_image_without_a_name_and_a_build_that_goes_on_survive_a_neighbours_clearing() {
    let (sandbox, engine) = machine();
    let first = "build; printf 'FROM test/busybox\\nRUN false' | fails docker build --network none -
        printf 'FROM test/busybox\nRUN echo step; sleep 6' | docker build --network none -t slow - | tee log &
        until grep -qx step log; do sleep 0.05; done; reach building; wait $!
        await cleared; is a docker run --rm $(<id) cat /code";
    let second = "await building; docker ps -aq | xargs -r docker rm -f; docker image prune -af; reach cleared";
    sandbox.side_by_side([&with_builder(0, "a", first), second]);
    assert_eq!(engine.docker(&format!("run --rm {} cat /code", sandbox.read("a/id"))), "a");
    assert_eq!(engine.everything(), [""; 0]);
}

#[test]
fn what_a_run_has_pulled_tagged_or_imported_is_what_it_runs_and_pushes() {
    let (sandbox, engine) = machine();
    let registry = Registry::start(&sandbox);
    sandbox.write(".docker/config.json", registry::login(&registry.host).to_string());
    sandbox.env("IMAGE", format!("{}/team/image", registry.host));
    let first = "docker pull $IMAGE; docker tag $IMAGE $IMAGE:mine; docker export $(docker create $IMAGE true) | docker import - flat
        reach pulled; await replaced
        for image in $IMAGE $IMAGE:mine flat; do docker run --rm $image test ! -e /code; done
        docker push -a $IMAGE; reach pushed; await removed
        docker run --rm --pull never $(docker inspect -f '{{index .RepoDigests 0}}' $IMAGE) true";
    let second = "await pulled; build $IMAGE; docker tag $IMAGE $IMAGE:mine; docker tag $IMAGE flat; docker tag $IMAGE $IMAGE:unpushed; reach replaced; await pushed
        is b docker run --rm $IMAGE:mine cat /code
        docker pull $IMAGE:mine; docker run --rm $IMAGE:mine test ! -e /code
        fails docker pull $IMAGE:unpushed; docker pull $IMAGE; docker rmi $IMAGE $IMAGE:mine; reach removed";
    sandbox.side_by_side([first, &with_builder(0, "b", second)]);
    assert_eq!(engine.everything(), [""; 0]);
}

#[test]
fn a_job_inside_the_command_gets_the_commands_image() {
    let (sandbox, _engine) = machine();
    sandbox.job("container: {image: app}\nphases: [{run: 'echo \"code of $(cat /code).\"'}]");
    let first = with_builder(0, "a", &format!("build app; reach built; await replaced; {} ../job.yml", binary()));
    let [ran, _] = sandbox.side_by_side([&first, &with_builder(0, "b", "await built; build app; reach replaced")]);
    ran.says("code of a.");
}

#[test]
fn a_committed_image_has_nothing_that_jobrun_has_added() {
    let sandbox = Sandbox::for_wrap();
    let rack = Rack::new(&sandbox);
    sandbox.write("rack/busy0", "");
    let name = format!("test/made{}", fastrand::u32(..));
    let script = format!(
        "docker commit -c 'ENV MORE=$KEPT' $(docker create -e KEPT=yes -e VISIBLE=0 --device {}/card0 test/full sh -c env) {name}",
        rack.nodes
    );
    sandbox.wrap("", &script).finish().passes();
    let variables = docker(&format!("run --rm {name}"));
    let of_interest = Vec::from_iter(
        variables
            .lines()
            .filter(|line| ["KEPT", "MORE", "VISIBLE", "JOBRUN"].iter().any(|name| line.starts_with(name))),
    );
    assert_eq!(std::collections::BTreeSet::from_iter(of_interest), ["KEPT=yes", "MORE=yes", "VISIBLE=0"].into());
    assert_eq!(docker(&format!(r#"inspect -f '{{{{index .Config.Labels "jobrun.wrap"}}}}' {name}"#)), "");
}

/// A stand-in: it tells buildx that the builder is up, and cannot build. No package has `buildkitd` alone.
const BUILDCTL: &str = r#"#!/bin/sh
[ "$1" != dial-stdio ] || exit 1
"#;

#[test]
fn a_named_builder_takes_no_cards_and_works_in_later_runs_and_outside() {
    let sandbox = Sandbox::new();
    install_plugins(&sandbox);
    let rack = Rack::new(&sandbox);
    let engine = engine_with_gpus(&sandbox);
    // Nothing listens there, so buildx takes the image that the engine has.
    let image = "127.0.0.1:1/moby/buildkit";
    sandbox.write("builder/buildctl", BUILDCTL);
    sandbox.write(
        "builder/Dockerfile",
        "FROM test/busybox\nCOPY buildctl /bin\nRUN chmod +x /bin/buildctl\nENTRYPOINT [\"sh\", \"-c\", \"sleep 600\"]",
    );
    sandbox.sh(&format!(
        "DOCKER_HOST={} DOCKER_BUILDKIT=0 docker build --network none -t {image} builder",
        engine.address()
    ));
    let mut job = sandbox.job(&rack.holding_job("count: all", "free")).start("job.yml");
    job.wait_for("got 0,1,2,3.");
    let script = format!(
        "docker buildx create --use --name ci --driver-opt image={image},network=none || true
        docker buildx inspect --bootstrap --timeout 2s || true
        docker ps --format '{{{{.Names}}}}' | grep -x buildx_buildkit_ci0"
    );
    for _ in 0..2 {
        sandbox.side_by_side([&script, &script]).iter().for_each(|ran| _ = ran.never_says("devices: waiting"));
    }
    let outside =
        sandbox.program("bash".as_ref(), "-ec 'docker buildx inspect --bootstrap --timeout 2s || true; docker ps'");
    sandbox.spawn(outside).wait().exits(0).says("buildx_buildkit_ci0");
    sandbox.write("rack/free", "");
    job.finish().passes();
}
