//! Real clients get the same results through the socket of `jobrun wrap` as without it.

use crate::support::*;

/// Runs the script both ways, with a new `$NAME` each time. The lines that begin with `=` must be `expected`.
fn same_with_and_without(sandbox: &Sandbox, script: &str, expected: &[&str]) {
    sandbox.write("context/Dockerfile", "FROM test/busybox\nCOPY given /\nRUN tr a-z A-Z </given >/built\n");
    sandbox.write("context/given", "given\n");
    sandbox.write("script.sh", script);
    for prefix in ["env", &format!("{} wrap --", binary())] {
        sandbox.env("NAME", format!("client{}", fastrand::u32(..)));
        let command = sandbox.program("sh".as_ref(), &format!("-c '{prefix} bash -eo pipefail script.sh'"));
        let ran = sandbox.spawn(command).wait();
        let results =
            Vec::from_iter(ran.exits(0).stdout.lines().filter_map(|line| Some(line.strip_prefix("= ")?.trim_end())));
        assert_eq!(results, expected, "{prefix}: {ran}");
    }
}

#[test]
fn the_docker_command() {
    let sandbox = Sandbox::new();
    install_plugins(&sandbox);
    let script = r#"head -c 20000000 /dev/urandom >big
        docker run --rm -i test/full sh -c 'cat; sleep 0.2; echo late >&2' <big 2>late | cmp - big; echo "= $(cat late)"
        yes | docker run --rm -i test/full sh -c 'head -n 1 | sed "s/^/= /"; exit 7' || echo "= ${PIPESTATUS[1]}"
        docker run -d --name $NAME test/full sh -c 'echo = logged; sleep 600' >/dev/null
        docker cp big $NAME:/big; docker cp $NAME:/big back; cmp big back
        docker cp big $NAME:/no/such/directory 2>/dev/null || echo = refused
        echo '= piped' | docker exec -i $NAME cat; docker exec -t $NAME sh -c '[ -t 1 ] && echo = terminal'
        docker logs -f $NAME >$NAME.log & until [ -s $NAME.log ]; do sleep 0.05; done; docker rm -f $NAME; wait; cat $NAME.log
        docker inspect $NAME 2>&1 | grep -io 'no such' | sed 's/.*/= gone/' || true
        for buildkit in 0 1; do
          DOCKER_BUILDKIT=$buildkit docker build --no-cache --network none -q -t $NAME context; echo "= $(docker run --rm $NAME cat /built)"
        done"#;
    let expected = ["late", "y", "7", "refused", "piped", "terminal", "logged", "gone", "GIVEN", "GIVEN"];
    same_with_and_without(&sandbox, script, &expected);
}

#[test]
fn compose() {
    let sandbox = Sandbox::new();
    install_plugins(&sandbox);
    // conda-forge's buildx does not tell its version, so Compose would refuse it.
    sandbox
        .env("DOCKER_BUILDKIT", 0)
        .write("compose.yml", "services: {app: {build: context, command: sleep 600, stop_grace_period: 0s}}");
    let script = r#"compose() { docker compose -p $NAME "$@"; }
        compose up -d --build --wait >&2
        echo "= $(compose exec -T app cat /built)"
        compose cp context/given app:/copied; compose cp app:/copied back; echo "= $(cat back)"
        echo '= piped' | compose run --rm -T app sh -c 'cat; exit 7' || echo "= $?"
        compose up -d 2>&1 | grep -c Recreate | sed 's/^/= recreated /' || true
        compose down"#;
    same_with_and_without(&sandbox, script, &["GIVEN", "given", "piped", "7", "recreated 0"]);
}

#[test]
fn the_python_sdk() {
    let script = r#"/usr/bin/python3 - <<'END'
import os, docker
client = docker.from_env()
image, _ = client.images.build(path="context", tag=os.environ["NAME"], rm=True)
print("=", client.containers.run(image.id, "cat /built", remove=True).decode())
container = client.containers.run("test/full", "sleep 600", detach=True)
container.put_archive("/tmp", b"".join(client.containers.create(image.id, "true").get_archive("/given")[0]))
code, output = container.exec_run("sh -c 'sleep 0.2; cat /tmp/given; exit 7'")
print("=", code, output.decode())
container.remove(force=True)
END"#;
    same_with_and_without(&Sandbox::new(), script, &["GIVEN", "7 given"]);
}

#[test]
fn names_lists_and_removals() {
    let sandbox = Sandbox::new();
    let _engine = sandbox.own_engine();
    let script = r#"say() { echo "= $("$@" 2>&1 | sed -E "s/$NAME/N/g; s/[0-9a-f]{64}|\b[0-9a-f]{12}\b/ID/g" | xargs -0 | tr '\n' ' ')"; }
        docker build -q --network none -t $NAME -t $NAME:2 --label made=$NAME context; docker create --name $NAME -v $NAME:/v $NAME true
        say docker images $NAME --format '{{.Repository}}:{{.Tag}}'
        say docker ps -a -f volume=$NAME --format '{{.Names}} {{.Image}}'
        say docker inspect -f '{{range .Mounts}}{{.Name}}{{end}}' $NAME
        say docker rmi $NAME:2; docker rmi $NAME 2>&1 | grep -io 'conflict\|in use' | sed -n '1s/.*/= refused/p' || true
        docker tag $NAME Wrong 2>/dev/null || echo = invalid
        say docker container prune -f --filter label=made=$NAME | cut -c1-24
        docker rmi $NAME | grep -c '^Untagged' | sed 's/^/= /'; say docker images -q -f label=made=$NAME
        say docker volume rm $NAME; docker volume rm $NAME 2>/dev/null || echo = gone"#;
    let expected = [
        "N:2 N:latest",
        "N N",
        "N",
        "Untagged: N:2",
        "refused",
        "invalid",
        "Deleted Containers: ID",
        "1",
        "",
        "N",
        "gone",
    ];
    same_with_and_without(&sandbox, script, &expected);
}

#[test]
fn buildx() {
    let sandbox = Sandbox::new();
    install_plugins(&sandbox);
    let script = r#"docker buildx build --network none -t $NAME:1 -t $NAME:2 --iidfile id --metadata-file meta context
        echo "= $(jq -r '."image.name"' meta | sed "s/$NAME/N/g")"; echo "= $(docker run --rm $(<id) cat /built)"
        printf 'FROM %s:2\nRUN cp /built /copy' $NAME | docker buildx build --network none -o type=local,dest=out -; echo "= $(<out/copy)"
        printf 'FROM test/busybox\nRUN exit 7' | docker buildx build --network none - 2>&1 | grep -o -m1 'exit code: 7' | sed 's/^/= /' || true
        echo "{\"target\": {\"default\": {\"context\": \"context\", \"network\": \"none\", \"tags\": [\"$NAME:3\"]}}}" >docker-bake.json
        docker buildx bake; echo "= $(docker run --rm $NAME:3 cat /built)""#;
    let names = "docker.io/library/N:1,docker.io/library/N:2";
    same_with_and_without(&sandbox, script, &[names, "GIVEN", "GIVEN", "exit code: 7", "GIVEN"]);
}

#[test]
fn testcontainers() {
    let sandbox = Sandbox::new();
    // Its reaper needs an image from a registry.
    sandbox.env("TESTCONTAINERS_RYUK_DISABLED", true).env("TESTCONTAINERS_HOST_OVERRIDE", "127.0.0.1");
    let program = r#" - <<'END'
import os, urllib.request
from testcontainers.core.container import DockerContainer
from testcontainers.core.image import DockerImage
from testcontainers.core.network import Network
from testcontainers.core.wait_strategies import LogMessageWaitStrategy
with Network() as network, DockerImage("context", tag=os.environ["NAME"], clean_up=False) as image:
    server = DockerContainer(str(image)).with_name(os.environ["NAME"]).with_network(network).with_exposed_ports(80)
    server.with_command("sh -c 'httpd -h /; echo ready; sleep 600'").waiting_for(LogMessageWaitStrategy("ready"))
    with server, DockerContainer("test/full").with_network(network).with_command("sleep 600") as client:
        print("=", urllib.request.urlopen(f"http://127.0.0.1:{server.get_exposed_port(80)}/built").read().decode())
        print("=", client.exec(["wget", "-qO-", os.environ["NAME"] + "/given"]).output.decode())
END"#;
    let script = format!("{}{program}", conda_tool("testcontainers/bin/python").display());
    same_with_and_without(&sandbox, &script, &["GIVEN", "given"]);
}

#[test]
fn act() {
    let sandbox = Sandbox::new();
    sandbox.write("repo/.github/workflows/ci.yml", "on: push
jobs: {test: {runs-on: box, steps: [{uses: actions/checkout@v4}, {run: 'echo \"<$(cat action/given)>\"'}, {uses: ./action}]}}");
    sandbox.write(
        "repo/action/action.yml",
        "name: a\ndescription: a\nruns: {using: docker, image: Dockerfile, args: [sed, 's/.*/<&>/', /built]}",
    );
    sandbox.env("ACT_DISABLE_VERSION_CHECK", 1);
    let script = r#"cp context/* repo/action; cd repo; git init -q; git add .
        git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m x
        act push -P box=test/full --pull=false --no-cache-server --action-offline-mode --artifact-server-addr 127.0.0.1 \
          --cache-server-addr 127.0.0.1 --network none --env GITHUB_API_URL=$GITHUB_API_URL | tee /dev/stderr | sed -n 's/.*| <\(.*\)>/= \1/p'"#;
    same_with_and_without(&sandbox, script, &["given", "GIVEN"]);
}

#[test]
fn a_client_with_a_timeout_is_kept_waiting_for_its_cards() {
    let sandbox = Sandbox::for_wrap();
    let rack = Rack::new(&sandbox);
    sandbox.write("rack/busy0", "");
    // It would give up after 7 s of silence, as it does after 60 s by default.
    let script = format!(
        r#"(sleep 12; rm rack/busy0) &
        flags=$(printf -- '--device %s ' {0}/card?); docker run --rm $flags test/full sh -c 'echo command got $JOBRUN_DEVICES' &
        /usr/bin/python3 -c 'import docker, glob
print(docker.from_env(timeout=7).containers.run("test/full", ["sh", "-c", "echo SDK got $JOBRUN_DEVICES"], devices=sorted(glob.glob("{0}/card?"))))'
        wait"#,
        rack.nodes
    );
    sandbox.wrap("", &script).finish().passes().says("SDK got 0,1,2,3").says("command got 0,1,2,3");
}
