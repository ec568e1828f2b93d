//! Each wrapped run sees an engine on which no other run has containers, networks or volumes.

use crate::support::*;

#[test]
fn fixed_names_do_not_clash_and_each_run_finds_its_own_things_by_them() {
    let sandbox = Sandbox::new();
    let engine = sandbox.own_engine();
    let script = |me: &str, other: &str| {
        format!(
            r#"docker network create net; fails docker network create net
            docker run -d --name box --network net -v /data test/full sh -c 'echo {me} >/data/index.html; exec httpd -f -h /data'
            fails docker create --name box test/full true
            docker run -d --name late --network net test/full sleep 600
            reach {me}; await {other}
            is {me} docker exec box cat /data/index.html
            is {me} docker run --rm --network net test/full wget -qO- box
            is {me} docker run --rm --network net test/full wget -qO- box.net
            is {me} docker run --rm --network container:box test/full wget -qO- 127.0.0.1
            is {me} docker run --rm --volumes-from box:ro test/full cat /data/index.html
            is '/box test/full net' docker inspect -f '{{{{.Name}}}} {{{{.Config.Image}}}} {{{{.HostConfig.NetworkMode}}}}' box
            is 'box test/full' docker ps -f 'name=^box$' -f network=net -f ancestor=test/full --format '{{{{.Names}}}} {{{{.Image}}}}'
            is net docker network ls -f 'name=^net$' --format '{{{{.Name}}}}'
            docker network disconnect net late; is box docker network inspect -f '{{{{range .Containers}}}}{{{{.Name}}}} {{{{end}}}}' net; docker stop -t 0 late
            docker rename late renamed; is renamed docker ps -l --format '{{{{.Names}}}}'
            docker network create other; docker create --name second --network other test/full sh -c 'wget -qO- box'; docker network connect net second; is {me} docker start -a second
            (docker logs absent 2>&1 || true) | grep -i 'no such container: absent$\|"absent"'
            reach {me}-done; await {other}-done"#
        )
    };
    sandbox.side_by_side([&script("a", "b"), &script("b", "a")]);
    assert_eq!(engine.everything(), [""; 0]);
}

#[test]
fn clearing_away_everything_reaches_no_other_run_and_none_of_jobruns_things() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let engine = sandbox.own_engine();
    engine.docker("network create shared");
    engine.docker("create --name nobodys test/full true");
    sandbox.jobrun(&format!("devices drain {}:3", rack.kind)).exits(0);
    let mut job = sandbox.job(&rack.holding_job("count: 3", "free")).start("job.yml");
    job.wait_for("got 0,1,2.");
    let mut waiter = sandbox.script(
        "",
        &format!(
            "docker network create net; docker run -v work:/work test/full touch /work/file
            docker run -d --name box test/full sleep 600 | tee id; docker create --name unstarted --network shared test/full true
            docker run --network net -v work:/work --device {}/card0 test/full ls /work/file
            docker exec box true; docker start -a unstarted",
            rack.nodes
        ),
    );
    waiter.wait_for("waiting for 1");
    let clear = "docker events --since 0 --until $(($(date +%s) + 1)) --format '{{.Actor.Attributes.name}} {{.Actor.ID}}' >events
        grep nobodys events; fails grep -E '^box|unstarted|jobrun|^net' events
        is nobodys docker ps -a --format '{{.Names}}'; is '' docker volume ls -q
        fails docker inspect $(<id); fails docker kill box; docker rm -f box $(<id) || true
        docker network rm shared; fails docker network inspect shared; docker volume rm -f work
        docker run -d --name box test/full sleep 600; docker rm -f $(docker ps -aq); is '' docker ps -aq
        docker create --name box test/full true; docker network create net; docker volume create mine
        docker system prune -af --volumes; docker volume prune -af || true; docker rmi -f $(docker images -q) || true
        is '' docker ps -aq; is '' docker images -q; is '' docker volume ls -q; fails docker network inspect net";
    sandbox.script("", clear).finish().passes();
    sandbox.jobrun("devices").says("drained");
    sandbox.write("rack/free", "");
    job.finish().passes();
    waiter.finish().passes().never_says("lost its place");
    sandbox.jobrun(&format!("devices undrain {}:3", rack.kind)).exits(0);
    assert_eq!(engine.everything(), ["work", "shared"]);
}

#[test]
fn a_volume_that_a_run_has_made_is_written_by_one_run_at_a_time_and_others_are_shared() {
    let sandbox = Sandbox::new();
    let engine = sandbox.own_engine();
    engine.docker("volume create machines");
    sandbox.config("wrap: {shared_volumes: ['cache*']}");
    let script = |me: &str, other: &str| {
        format!(
            "docker run --rm -v work:/w -v machines:/m --mount src=cache,dst=/c test/full sh -c 'echo {me} >/w/code; touch /m/{me} /c/{me}'
            reach {me}; await {other}
            is {me} docker run --rm -v work:/w:ro test/full cat /w/code
            is 'cache machines work' docker volume ls -q; reach {me}-done; await {other}-done"
        )
    };
    // The second time, the volume is there already.
    for [one, other] in [["a", "b"], ["c", "d"]] {
        let ran = sandbox.side_by_side([&script(one, other), &script(other, one)]);
        assert_eq!(ran.iter().filter(|ran| ran.stdout.contains("another run has the volume work")).count(), 1);
    }
    assert_eq!(engine.everything(), ["cache", "machines", "work"]);
    let kept = engine
        .docker("run --rm -v work:/w -v machines:/m -v cache:/c test/full sh -c 'ls /w; ls /m | xargs; ls /c | xargs'");
    assert_eq!(kept, "code\na b c d\na b c d");
}

#[test]
fn the_engines_socket_in_a_container_leads_through_ours() {
    let sandbox = Sandbox::new();
    let engine = sandbox.own_engine();
    sandbox.sh(&format!("{}/scripts/test-image full docker >cli.tar", env!("CARGO_MANIFEST_DIR")));
    engine.docker(&format!("import {} test/cli", sandbox.path("cli.tar").display()));
    let script = format!(
        "inside() {{ docker run --rm -u 1500:$(stat -c %g {}) -v /var/run/docker.sock:/var/run/docker.sock test/cli docker \"$@\"; }}
        await neighbour; inside run -d --name box test/full sleep 600
        is box docker ps --format '{{{{.Names}}}}'; is box inside ps -f ancestor=test/full --format '{{{{.Names}}}}'
        docker run -d --name cli -v /var/run/docker.sock:/var/run/docker.sock test/cli sleep 600
        socket=${{DOCKER_HOST#unix://}}; [[ $socket == */.jobrun-wrap.* ]]; rm ${{socket%/*}}/*.sock
        until [ $(ls ${{socket%/*}} | grep -c sock) = 2 ]; do sleep 0.05; done; docker exec cli docker inspect box; reach done",
        engine.socket().display()
    );
    sandbox.side_by_side([&script, "docker run -d --name box test/full sleep 600; reach neighbour; await done"]);
    assert_eq!(engine.everything(), [""; 0]);
}

#[test]
fn input_reaches_a_command_whose_client_asks_for_no_upgrade() {
    let script = r#"/usr/bin/python3 - <<'END'
import docker, os, socket
api = docker.from_env().api
container = api.create_container("test/full", "sleep 600")["Id"]
api.start(container)
command = api.exec_create(container, "tr a-z A-Z", stdin=True)["Id"]
stream = socket.socket(socket.AF_UNIX)
stream.settimeout(30)
stream.connect(os.environ["DOCKER_HOST"][7:])
stream.sendall(f"POST /exec/{command}/start HTTP/1.1\r\nHost: d\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{{}}".encode())
print(stream.recv(1000))
stream.sendall(b"typed")
stream.shutdown(socket.SHUT_WR)
print(stream.makefile("rb").read())
END"#;
    Sandbox::for_wrap().wrap("", script).finish().passes().says("HTTP/1.1 200 OK").says("TYPED");
}
