//! What a wrapped command made is removed on every way out, and nothing else is.

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};

use crate::support::*;

const MAKE: &str = "docker network create own; docker volume create named
docker run -d --name running --restart always -v /nameless -v named:/named test/full sleep 600
docker create --name unstarted test/full true
docker run --name removed -v /nameless test/full true; docker rm removed
docker create --name borrowing --volumes-from theirs test/full true; docker start theirs";

#[test]
fn only_what_the_command_made_is_removed_however_it_ends() {
    let sandbox = Sandbox::new();
    let engine = Engine::private(&sandbox);
    sandbox.env("DOCKER_HOST", engine.address());
    engine.docker("run -d --name theirs -v /nameless test/full sleep 600");
    engine.docker("network create theirs");
    engine.docker("volume create named");
    let before = engine.everything();
    for way in ["exit", "term", "kill", "kill with the watchdog"] {
        let mut started = sandbox.wrap("", &format!("{MAKE}; echo ready; [ '{way}' = exit ] || sleep 600"));
        let run = started.wait_for("ready\n").run_id().unwrap();
        match way {
            "exit" => {}
            "term" => started.signal(SIGTERM),
            "kill" => started.signal_group(SIGKILL),
            _ => {
                started.kill_with_children();
                started.signal_group(SIGKILL);
            }
        }
        let ran = started.wait();
        if way == "kill with the watchdog" {
            sandbox.jobrun("gc --dry-run").says(&format!("run {run}: would remove 4 of its resources"));
            sandbox.jobrun("gc").exits(0);
        }
        if ran.code.is_none() || ran.stdout.contains("cancelled") {
            eventually("the cleanup", || sandbox.remains(&run).is_empty() && engine.everything() == before);
        }
        assert_eq!(engine.everything(), before, "{way}: {ran}");
    }
}

#[test]
fn a_container_from_an_image_that_the_command_committed_is_not_the_commands() {
    let sandbox = Sandbox::new();
    let name = format!("made{}", fastrand::u32(..));
    let script = format!(
        "c=$(docker create test/full true); docker -H {} commit $c test/{name}; echo ready; until [ -e go ]; do sleep 0.05; done",
        Engine::shared().address()
    );
    let mut started = sandbox.wrap("", &script);
    started.wait_for("ready\n");
    let theirs = docker(&format!("create test/{name} true"));
    sandbox.write("go", "");
    let run = started.finish().passes().run.clone();
    sandbox.jobrun("gc").never_says(&run);
    let labelled = docker(r#"ps -a --no-trunc -f label=jobrun.wrap --format '{{.Label "jobrun.wrap"}} {{.ID}}'"#);
    let of_run = Vec::from_iter(labelled.lines().filter(|line| line.starts_with(&run)));
    assert!(of_run.len() == 1 && of_run[0].ends_with(&theirs), "{labelled}");
    docker(&format!("rm {theirs}"));
}

#[test]
fn gc_removes_what_a_killed_command_of_another_home_has_left_even_without_cards() {
    let sandbox = Sandbox::for_wrap();
    let seconds = unique_seconds();
    let mut started = sandbox.wrap("", &format!("docker run -d test/full sleep {seconds}; echo ready; sleep 600"));
    started.wait_for("ready\n");
    started.kill_with_children();
    started.wait();
    eventually("the container's end", || Sandbox::new().jobrun("gc").code == Some(0) && sleepers(&seconds) == 0);
    sandbox.jobrun("gc").exits(0);
}
