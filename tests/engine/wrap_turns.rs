//! What wrapped runs cannot each have, they take in turn.

use crate::support::*;

/// The server has the run's name as its page. `curl` runs on the host.
fn serve_and_test(me: &str, flags: &str, port: u16) -> String {
    format!(
        "docker run -d {flags} test/full sh -c 'echo {me} >/tmp/index.html; exec httpd -f -p {port} -h /tmp'
        until curl -sf 127.0.0.1:{port}; do sleep 0.05; done; echo serving; await {me}-may-test; is {me} curl -s 127.0.0.1:{port}"
    )
}

fn second_waits_for_first(sandbox: &Sandbox, prepare: &str, flags: &str, port: u16, thing: &str) {
    let mut first = sandbox.script("", &format!("{prepare}\n{}", serve_and_test("a", flags, port)));
    first.wait_for("serving");
    sandbox.write("point-b-may-test", "");
    let mut second = sandbox.script("", &format!("{prepare}\n{}", serve_and_test("b", flags, port)));
    second.wait_for("waiting for its turn: run ").wait_for(thing);
    assert!(!second.output().contains("took"), "it holds no card meanwhile: {}", second.output());
    sandbox.write("point-a-may-test", "");
    first.finish().passes();
    second.finish().passes();
}

#[test]
fn containers_on_the_hosts_network_that_name_the_same_card_do_not_overlap() {
    let sandbox = Sandbox::for_wrap();
    let rack = Rack::new(&sandbox);
    let flags = |card: u32| format!("--network host --device {}/card{card}", rack.nodes);
    second_waits_for_first(&sandbox, "", &flags(0), free_port(), &format!("{} card 0", rack.kind));
    let sandbox = Sandbox::for_wrap();
    rack.share_with(&sandbox);
    let all = format!("docker run -d --network host --device {} test/full sleep 600", rack.nodes);
    let devices = format!("--devices {}:1", rack.kind);
    let mut first = sandbox.script(&devices, &format!("{all}; echo serving; await end"));
    first.wait_for("serving");
    let mut second = sandbox.script(&devices, &all);
    second.wait_for("waiting for its turn");
    sandbox.write("point-end", "");
    [first, second].map(Started::finish).iter().for_each(|ran| _ = ran.passes());

    let script = |me: u32| format!("docker run -d {} test/full sleep 600; reach {me}; await {}", flags(me), 1 - me);
    sandbox.side_by_side([&script(0), &script(1)]);
}

#[test]
fn runs_take_turns_with_a_published_port() {
    let sandbox = Sandbox::for_wrap();
    let port = free_port();
    let flags = format!("--network net -p 127.0.0.1:{port}:{port}");
    second_waits_for_first(&sandbox, "docker network create net", &flags, port, &format!("has port {port}/tcp"));
}

#[test]
fn a_run_whose_server_has_died_does_not_find_another_runs_on_its_port() {
    let sandbox = Sandbox::for_wrap();
    let rack = Rack::new(&sandbox);
    let port = free_port();
    let flags = format!("--network host --device {}/card0", rack.nodes);
    let broken =
        format!("docker wait $(docker run -d {flags} test/full false); echo died; await go; curl -sf 127.0.0.1:{port}");
    let mut broken = sandbox.script("", &broken);
    broken.wait_for("died");
    let mut good = sandbox.script("", &serve_and_test("b", &flags, port));
    eventually("a wait or a server", || good.output().contains("waiting") || good.output().contains("serving"));
    sandbox.write("point-go", "");
    broken.finish().ends("failed", 7, "code 7");
    sandbox.write("point-b-may-test", "");
    good.wait_for("serving");
    good.finish().passes();
}

#[test]
fn runs_that_make_their_containers_in_any_order_do_not_wait_for_each_other() {
    let sandbox = Sandbox::for_wrap();
    let rack = Rack::new(&sandbox);
    let cards = format!("$(printf -- '--device %s ' {}/card?)", rack.nodes);
    let [one, other] = [free_port(), free_port()].map(|port| format!("-p 127.0.0.1:{port}:80"));
    for (round, [first, second]) in [[&one, &other], [&one, &cards]].into_iter().enumerate() {
        // As Compose does, it starts them only when it has made them all.
        let script = |me: usize, flags: [&str; 2]| {
            format!(
                "docker network create net; make() {{ docker create --network net \"$@\" test/full sleep 600; }}
                x=$(make {}); reach {round}{me}; await {round}{}; y=$(make {}); docker start $x $y",
                flags[0],
                1 - me,
                flags[1]
            )
        };
        sandbox.side_by_side([&script(0, [first, second]), &script(1, [second, first])]);
    }
}

#[test]
fn of_two_runs_that_each_use_what_the_other_wants_one_is_refused_as_the_machines_fault() {
    let sandbox = Sandbox::for_wrap();
    let ports = [free_port(), free_port()];
    let script = |me: usize| {
        format!(
            "docker network create net; serve() {{ docker run -d --network net -p 127.0.0.1:$1:80 test/full sleep 600; }}
            serve {}; reach {me}; await {}; serve {}",
            ports[me],
            1 - me,
            ports[1 - me]
        )
    };
    let mut ran = [0, 1].map(|me| sandbox.script("", &script(me))).map(Started::finish);
    ran.sort_by_key(|ran| ran.code);
    ran[0].passes();
    ran[1].faults("device", "each would wait for the other");
}

#[test]
fn a_killed_runs_turn_ends_only_when_its_container_has_gone() {
    let sandbox = Sandbox::for_wrap();
    let port = free_port();
    let script = |me| {
        format!(
            "docker network create net; {}",
            serve_and_test(me, &format!("--network net -p 127.0.0.1:{port}:{port}"), port)
        )
    };
    let mut first = sandbox.script("", &script("a"));
    let run = first.wait_for("serving").run_id().unwrap();
    first.kill_with_children();
    first.wait();
    sandbox.write("point-b-may-test", "");
    sandbox.script("", &script("b")).finish().passes();
    eventually("the cleanup", || sandbox.remains(&run).is_empty());
}

#[test]
fn a_wait_for_a_turn_is_not_the_commands_time_or_its_fault() {
    let sandbox = Sandbox::for_wrap();
    let rack = Rack::new(&sandbox);
    let serve = format!(
        "docker network create net; docker run -d --network net -p 127.0.0.1:{}:80 test/full sleep 600",
        free_port()
    );
    let mut first = sandbox.script("", &format!("{serve}; echo serving; await end"));
    first.wait_for("serving");
    let mut patient = sandbox.script("--timeout 20s", &serve);
    patient.wait_for("waiting for its turn");
    let holder = sandbox.script(&format!("--timeout 21s --devices {}:1", rack.kind), &serve);
    holder.finish().ends("fault", 124, "in a wait for other runs");
    sandbox.write("point-end", "");
    first.finish().passes();
    patient.finish().passes();
}

#[test]
fn runs_take_turns_with_a_host_name_on_a_shared_network_a_subnet_and_a_volume_that_they_read() {
    let sandbox = Sandbox::new();
    let engine = sandbox.own_engine();
    engine.docker("network create shared");
    let named = "docker run -d --network shared --hostname db test/full sleep 600";
    let reading = "docker run -v site:/site:ro test/full true";
    let any_subnet =
        "docker network inspect -f '{{(index .IPAM.Config 0).Subnet}}' $(docker network create net) >subnet";
    let cases = [
        (named, named, "db on the network shared"),
        (reading, reading, "volume site"),
        (any_subnet, "docker network create --subnet $(sed 's,/.*,/24,' subnet) net", "subnet "),
    ];
    for (round, (first, second, thing)) in cases.into_iter().enumerate() {
        let mut first = sandbox.script("", &format!("{first}; echo ready; await {round}"));
        first.wait_for("ready\n");
        let mut second = sandbox.script("", second);
        second.wait_for(&format!(") has {thing}"));
        sandbox.write(&format!("point-{round}"), "");
        first.finish().passes();
        second.finish().passes();
    }
}
