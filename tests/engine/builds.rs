//! `container.build`.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

const DOCKERFILE: &str =
    "ARG BASE\r\nFROM $BASE\r\nARG WORD\r\nCOPY . /context\r\nRUN echo $WORD $(cat /unique) >/word\r\n";

#[test]
fn an_image_is_rebuilt_only_when_its_context_arguments_or_base_change() {
    let sandbox = Sandbox::new().with_builders();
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
        run("").passes().stdout.split_once("image: building ").unwrap().1.split(' ').next().unwrap().to_owned()
    });
    assert_eq!(docker(&format!("images -q {}", families[1])).lines().count(), 3);
}

/// Builds the directory `src`, as a source, and runs `script` in the image.
fn build(sandbox: &Sandbox, keys: &str, script: &str) -> Ran {
    sandbox.job(&job(keys, script)).jobrun("job.yml")
}

fn job(keys: &str, script: &str) -> String {
    // The images of jobs with one name and the same settings replace each other.
    let own = format!("replace: {{unused-{}: x}}", std::process::id());
    let container = format!("container: {{pull: never, build: {{{own}, source: s, {keys}}}}}");
    format!("sources: {{s: {{path: src}}}}\n{container}\nphases: [{{run: {}}}]", json!(script))
}

fn is_podman() -> bool {
    Engine::kind() == "podman"
}

fn has_heredocs() -> bool {
    !docker("version --format {{.Server.Version}}").starts_with("20.")
}

#[test]
fn a_broken_build_is_the_changes_doing_only_if_it_comes_from_a_source() {
    let sandbox = Sandbox::new().with_builders();
    sandbox.write(
        "src/ci/Dockerfile.cpu",
        "FROM test/busybox\nENV A=1\nRUN echo 'no such' package && echo connection reset && false\n",
    );
    let run = |keys: &str| build(&sandbox, keys, "true");
    run("context: ci, dockerfile: Dockerfile.cpu").ends("failed", 1, ": exit ").says("no such package\n");
    sandbox
        .run("container: {build: {context: src/ci, dockerfile: Dockerfile.cpu}}\nphases: [{run: 'true'}]")
        .faults("image", ": exit ");
    let leftovers = docker("images -q -f dangling=true -f label=jobrun.build");
    assert!(!is_podman() || !leftovers.is_empty(), "what Podman has left can be found");
    run("context: ci, dockerfile: Dockerfile.cpu, target: nowhere").ends("failed", 1, "nowhere");
    sandbox.write("src/dockerfile", "FROM test/busybox\nRUNN true\n");
    run("").ends("failed", 1, "RUNN");
    sandbox.sh("ln -s $PWD/src/ci src/outside");
    run("context: outside, dockerfile: Dockerfile.cpu").ends("failed", 1, "leads out of the source");
    sandbox.run("container: {build: {source: t}}\nphases: [{run: x}]").is_refused("no source named `t`");
    sandbox.run("container: {build: nowhere}\nphases: [{run: x}]").is_refused("there is no directory");
}

#[test]
fn a_missing_builder_is_the_machines_fault_and_no_other_is_taken() {
    let sandbox = Sandbox::new();
    sandbox.write("src/Dockerfile", "FROM test/busybox\n");
    // As the real command answers without its plugin.
    let without_buildx = "[ \"$DOCKER_BUILDKIT\" = 0 ] || { echo 'ERROR: BuildKit is enabled but the buildx component is missing or broken.'; exit 1; }";
    sandbox.env("DOCKER_BUILDKIT", 0).tool("docker", without_buildx);
    let advice = if is_podman() { "needs the podman command" } else { "docker-buildx" };
    build(&sandbox, "", "true").faults("image", advice);
    sandbox.env("PATH", sandbox.root().display());
    build(&sandbox, "", "true").faults("image", "cannot run").says(advice);
}

#[test]
fn a_heredoc_is_carried_out() {
    let sandbox = Sandbox::new().with_builders();
    sandbox.write(
        "src/Dockerfile",
        "FROM test/busybox\nRUN cat >/a <<END\nFROM here\nEND\nCOPY <<END /b\nand there\nEND\n",
    );
    if !has_heredocs() {
        build(&sandbox, "", "true").faults("image", "a heredoc needs Docker 23, or `# syntax=");
        return;
    }
    build(&sandbox, "", "echo $(cat /a /b)").passes().says("FROM here and there\n");
    sandbox.write("src/Dockerfile", "FROM test/busybox\nRUN <<END\nexit 1\nEND\n");
    build(&sandbox, "", "true").ends("failed", 1, ": exit ");
}

/// Only the bases of the stages that are used are there, and none may be pulled.
const FOR_EACH_VENDOR: &str = r#"ARG KIND=cuda REGISTRY=vendor.example
FROM ${REGISTRY}/cuda:12 AS base-cuda
FROM "${ASCEND_REGISTRY:-${REGISTRY}}/cann" AS base-ascend
FROM vendor.example/rocm AS base-rocm
FROM --platform=$BUILDPLATFORM vendor.example/tools AS tools
ARG TARGETARCH
RUN echo $TARGETARCH >/arch
FROM base-${KIND} AS test
COPY --from=tools /arch /
COPY --chmod=750 tool /
RUN --mount=type=cache,target=/cache --mount=from=vendor.example/tools,target=/tools touch /cache/x && cp /tools/bin/busybox /copied
FROM vendor.example/release
COPY --from=test /copied /
"#;

#[test]
fn a_file_with_a_stage_for_each_vendor_needs_only_what_its_target_uses() {
    let sandbox = Sandbox::new().with_builders();
    sandbox.config("rewrite: {vendor.example/cann: test/full, vendor.example/tools: test/busybox}");
    sandbox.write("src/tool", "");
    let heredoc =
        if has_heredocs() { "RUN <<END\necho in a heredoc >>/arch\nEND\n" } else { "RUN echo in a heredoc >>/arch\n" };
    sandbox.write("src/Dockerfile", FOR_EACH_VENDOR.replace("COPY --chmod", &format!("{heredoc}COPY --chmod")));
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let script = "echo $(cat /arch) $(stat -c %a /tool) $(ls /copied /bin/bash /cache/x 2>/dev/null)";
    let run = |keys: &str| build(&sandbox, keys, script);
    run("target: test, args: {KIND: ascend}").passes().says(&format!("{arch} in a heredoc 750 /bin/bash /copied\n"));
    run("target: test, args: {KIND: ascend}").passes().says("is up to date");
    run("target: test").faults("image", "vendor.example/cuda:12 is not on the engine");
    run("args: {KIND: ascend}").faults("image", "vendor.example/release is not on the engine");
}

#[test]
fn the_image_has_the_files_that_the_engines_own_command_gives() {
    let sandbox = Sandbox::new().with_builders();
    sandbox.write("src/ci/File", b"# escape=`\r\n# \xb1\xe0\xd2\xeb\r\nFROM `\r\n test/busybox\r\nCOPY . /c\r\n");
    sandbox.sh(
        r"cd src; mkdir -p a/b tmp logs/keep; touch a/b/{x.o,y.c,'[z]'} tmp/t logs/{1,keep/2} 中文; ln -s /etc link; chmod 2775 a
        printf '%s\n' 'a/../logs' '!logs/keep' '**/x.?' 'a/b/[^y].c' >.dockerignore",
    );
    let list = "cd /c; find . | sort | xargs stat -c '%a %F %n'";
    let tag = format!("test/own-{}", fastrand::u32(..));
    let (program, engine) = if is_podman() { ("podman", "--url $DOCKER_HOST") } else { ("docker", "") };
    let own = format!(
        "-c 'BUILDX_NO_DEFAULT_ATTESTATIONS=1 DOCKER_BUILDKIT=1 {program} {engine} build -q --network host -t {tag} -f src/ci/File src'"
    );
    stdout_of(&mut sandbox.program("sh".as_ref(), &own));
    let expected = docker(&format!("run --rm --pull never {tag} sh -c {}", shlex::try_quote(list).unwrap()));
    sandbox.run(&job("dockerfile: ci/File", list).replace("source: s", "context: src")).passes().says(&expected);
    sandbox.write("src/ci/File.dockerignore", "*\n!tmp\n");
    build(&sandbox, "dockerfile: ci/File", "echo \"<$(ls -A /c)>\"").passes().says("<tmp>");
}

/// Archives that are made to be reproducible give every file the same time.
#[test]
fn a_file_that_has_changed_but_for_its_size_and_time_reaches_the_image() {
    let sandbox = Sandbox::new().with_builders();
    sandbox.write("src/ci/Dockerfile", "FROM test/busybox\nCOPY version /\n");
    for (version, context) in [
        ("1.0", "source: s, context: ci"),
        ("1.1", "source: s, context: ci"),
        ("1.2", "context: src/ci"),
        ("1.3", "context: src/ci"),
    ] {
        sandbox.sh(&format!("echo {version} >src/ci/version; touch -d 2020-01-01 src/ci/version"));
        let job = job("", "echo \"<$(cat /version)>\"").replace("source: s, ", context);
        sandbox.run(&job).passes().says(&format!("<{version}>"));
    }
}

/// Debian 12's own `docker` command has BuildKit's client built in, and sends a context in its own way.
#[test]
fn buildkit_is_reached_without_buildx_by_an_old_docker_command() {
    let sandbox = Sandbox::new();
    let old = format!("{PACKAGES}/docker-20/usr/bin/docker");
    sandbox.tool("docker", &format!(r#"exec {old} "$@""#));
    sandbox.write("src/Dockerfile", "ARG B=busybox\nFROM test/$B\nCOPY --chmod=700 Dockerfile /\n");
    build(&sandbox, "", "stat -c '<%a>' /Dockerfile").passes().says("<700>");
    sandbox.write("src/Dockerfile", "FROM test/busybox\nRUN echo connection reset; false\n");
    build(&sandbox, "", "true").ends("failed", 1, "exit code: 1");
}

#[test]
fn newer_builds_of_the_job_do_not_remove_the_image_of_a_run_that_waits_for_a_source() {
    let sandbox = Sandbox::new().with_builders();
    let write_version =
        |version: u32| sandbox.write("box/Dockerfile", format!("FROM test/busybox\nRUN echo {version} >/v; sleep 1\n"));
    let job = "params: {wait: {}}\ncontainer: {pull: never, build: box}\nsources: {s: {file: late, wait: '${{ params.wait }}', optional: true}}
phases: [{run: 'echo \"<$(cat /v)>\"'}]";
    sandbox.write("waiting.yml", job);
    write_version(0);
    let mut waiting = sandbox.start("waiting.yml -p wait=1h");
    waiting.wait_for("image: built");
    for version in 1..=3 {
        write_version(version);
        sandbox.jobrun("waiting.yml -p wait=0s").passes();
    }
    sandbox.write("late", "");
    waiting.finish().passes().says("<0>");
}

#[test]
fn git_does_not_run_in_a_source() {
    let sandbox = Sandbox::new().with_builders();
    sandbox.write("src/Dockerfile", "FROM test/busybox\n");
    sandbox.sh("git init -q src; git -C src -c user.name=a -c user.email=a@b commit -q --allow-empty -m a
        git -C src config core.fsmonitor \"touch $PWD/ran #\"; tar -C src -cf src.tar .");
    sandbox.run(&job("", "true").replace("path: src", "archive: src.tar")).passes();
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn bases_are_pulled_with_the_users_login_and_a_registry_that_refuses_is_no_failure() {
    let sandbox = Sandbox::new().with_builders();
    let registry = Registry::start(&sandbox);
    sandbox.config(&format!("rewrite: {{vendor.example/: '{}/'}}", registry.host));
    sandbox.write("src/Dockerfile", "ARG TEAM=team\nFROM vendor.example/$TEAM/image\nRUN cp /unique /copy\n");
    let run = |pull: &str| sandbox.run(&job("", "cat /copy").replace("never", pull));
    run("missing").faults("image", "no basic auth");
    sandbox.env("DOCKER_AUTH_CONFIG", registry::login(&registry.host));
    run("missing").passes().says("image: pulling");
    run("missing").passes().never_says("image: pulling").says("is up to date");
    run("always").passes().says("image: pulling").says("is up to date");
    sandbox.write("src/Dockerfile", "FROM vendor.example/team/image:typo");
    run("missing").faults("image", "not found");
    for (name, why) in [("image:typo", "not found"), ("Image", "invalid reference format")] {
        sandbox.write("src/Dockerfile", format!("FROM {}/team/{name}", registry.host));
        run("missing").ends("failed", 1, why);
    }
}

/// The frontend is a stand-in that only says that it has run.
#[test]
fn the_image_of_a_syntax_line_is_got_like_a_base() {
    let sandbox = Sandbox::new().with_builders();
    sandbox.write("src/Dockerfile", "# syntax=vendor.example/frontend:1\nFROM test/busybox\n");
    if is_podman() {
        build(&sandbox, "", "true").passes();
        return;
    }
    build(&sandbox, "", "true").faults("image", "vendor.example/frontend:1 is not on the engine");
    let settings = [r#"ENTRYPOINT ["/bin/sh", "-c", "exit 77"]"#, "LABEL moby.buildkit.frontend.network.none=true"];
    let frontend = import_image(&sandbox, "busybox", &settings);
    sandbox.config(&format!("rewrite: {{'vendor.example/frontend:1': {frontend}}}"));
    build(&sandbox, "", "true").ends("failed", 1, "").says("exit code: 77");
}

#[test]
fn a_build_ends_with_a_cancel_and_with_a_kill() {
    let sandbox = Sandbox::new().with_builders();
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let seconds = unique_seconds();
        sandbox.write("src/Dockerfile", format!("FROM test/busybox\nRUN sleep {seconds}\n"));
        let run = sandbox.job(&job("", "true")).start("job.yml");
        eventually("the step", || sleepers(&seconds) == 1);
        run.signal(signal);
        run.wait();
        let scratch = sandbox.path("home").display().to_string();
        let is_builder = |line: &String| line.contains("--tag=jobrun-build") && line.contains(&scratch);
        eventually("the builder's end", || !command_lines().iter().any(is_builder));
        // Podman lets the step that is running come to its end.
        eventually("the step's end", || is_podman() || sleepers(&seconds) == 0);
    }
}

#[test]
fn buildkits_cache_mounts_of_a_branch_are_closed_to_a_pull_requests_dockerfile() {
    let sandbox = Sandbox::new().with_builders();
    for context in ["source: s, ", "context: src"] {
        let id = fastrand::u32(..);
        let step = format!("RUN --mount=type=cache,id=c{id},target=/c touch /c/$WHO; echo /c/* >/seen # {id}");
        sandbox.write("src/Dockerfile", format!("FROM test/busybox\nARG WHO\n{step}\n"));
        let run = |who: &str, flags: &str| {
            let job =
                job("", "echo \"<$(cat /seen)>\"").replace("source: s, ", &format!("args: {{WHO: {who}}}, {context}"));
            sandbox.job(&job).jobrun(&format!("job.yml --repo a/b {flags}"))
        };
        run("main", "").passes();
        run("fork", "--pr 7").passes().says("</c/fork>");
        // The very step that the branch runs next.
        run("later", "--pr 7").passes().says("</c/fork /c/later>");
        run("later", "").passes().says("</c/later /c/main>");
    }
}

#[test]
fn buildkits_cache_has_a_context_once_and_stays_below_its_limit() {
    let sandbox = Sandbox::new().with_builders();
    let engine = Engine::private(&sandbox);
    sandbox.env("DOCKER_HOST", engine.address());
    sandbox.write("src/Dockerfile", "ARG B=busybox\nFROM test/$B\nCOPY . /c\nRUN --mount=type=cache,target=/m head -c 9000000 /dev/urandom >/m/big\n");
    sandbox.sh("head -c 5000000 /dev/urandom >src/installer");
    let megabytes = |kind: &str| {
        let sum = format!(r#"[.BuildCache[]? | select(.Type == "{kind}").Size] | (add // 0) / 1e6 | floor"#);
        sandbox.sh(&format!("curl -s --unix-socket {} http://e/system/df | jq '{sum}'", engine.socket().display()))
    };
    build(&sandbox, "", "true").passes();
    build(&sandbox, "", "true").passes().says("is up to date");
    assert_eq!(["source.local", "exec.cachemount"].map(megabytes), ["5", "9"]);
    sandbox.config("limits: {job_caches: 1M}");
    build(&sandbox, "", "true").passes();
    assert_eq!(["source.local", "exec.cachemount"].map(megabytes), ["0", "0"]);
    let images = engine.docker("images --format {{.Repository}}:{{.Tag}}");
    assert!(!images.contains(":hold-") && !images.contains("<none>"), "{images}");
}

#[test]
fn buildkit_is_reached_over_tls() {
    let sandbox = Sandbox::new().with_builders();
    let tls = Engine::shared().path("tls");
    sandbox.config(&format!("runners: {{far: {{docker: 'tcp://127.0.0.1:2376', tls: {}}}}}", tls.display()));
    sandbox.env("DOCKER_HOST", "unix:///nowhere").env("DOCKER_CONTEXT", "gone").env("BUILDX_BUILDER", "gone");
    sandbox.write("src/Dockerfile", "FROM test/busybox\nRUN touch /built\n");
    build(&sandbox, "", "ls /built").passes();
}

#[test]
fn a_job_in_a_wrapped_command_builds_on_the_commands_image() {
    let sandbox = Sandbox::new().with_builders();
    let base = format!("test/wrapped-{}", fastrand::u32(..));
    sandbox.write("src/Dockerfile", format!("FROM {base}\nRUN touch /built\n"));
    let ours = format!("docker tag test/full {base}");
    let anothers = format!("docker --host {} tag test/busybox {base}", Engine::shared().address());
    sandbox.job(&job("", "ls /built /bin/bash"));
    sandbox.wrap("", &format!("{ours}; {anothers}; {} job.yml", binary())).finish().passes();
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
    assert!(!proxy.requests().iter().any(|request| request.path.contains("prune?")));
}
