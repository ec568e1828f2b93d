//! The container: its flags, its user, and images of every kind.

use serde_json::{Value, json};

use crate::support::*;

const WAIT: &str = "phases: [{run: 'echo ready; until [ -e /jobrun/go ]; do sleep 0.05; done'}]";

/// Drops what means "not set", which clients spell in several ways.
fn essence(value: &Value) -> Value {
    let is_set =
        |value: &Value| ![json!(null), json!(false), json!(0), json!(""), json!([]), json!({})].contains(value);
    match value {
        Value::Object(map) => {
            map.iter().map(|(key, item)| (key.clone(), essence(item))).filter(|(_, item)| is_set(item)).collect()
        }
        Value::Array(items) => items.iter().map(essence).collect(),
        other => other.clone(),
    }
}

/// A container's settings, less those that jobrun needs for itself.
fn settings(container: &str) -> Value {
    let inspected: Value = serde_json::from_str(&docker(&format!("inspect {container}"))).unwrap();
    let mut host = inspected[0]["HostConfig"].clone();
    let config = &inspected[0]["Config"];
    for own in ["AutoRemove", "Init", "LogConfig", "RestartPolicy", "MemorySwappiness", "ConsoleSize"] {
        host[own] = Value::Null;
    }
    let not_ours = |mount: &Value| mount["Target"] != "/workspace" && mount["Target"] != "/jobrun";
    host["Mounts"].as_array_mut().into_iter().for_each(|mounts| mounts.retain(not_ours));
    // Some versions of the command tidy these names, and some leave that to the engine.
    for list in ["CapAdd", "CapDrop"] {
        let names = host[list]
            .as_array()
            .into_iter()
            .flatten()
            .map(|name| name.as_str().unwrap().to_uppercase().replace("CAP_", ""));
        host[list] = json!(names.collect::<std::collections::BTreeSet<_>>());
    }
    // The command keeps these in a set.
    host["Binds"].as_array_mut().into_iter().for_each(|binds| binds.sort_by_key(Value::to_string));
    if host["NetworkMode"] == "bridge" {
        host["NetworkMode"] = "default".into();
    }
    let mut labels = config["Labels"].as_object().cloned().unwrap_or_default();
    labels.retain(|name, _| !name.starts_with("jobrun."));
    // Of two values for one name, the later holds.
    let env = config["Env"].as_array().into_iter().flatten().map(|pair| pair.as_str().unwrap());
    let env: std::collections::BTreeMap<_, _> = env.map(|pair| (pair.split('=').next().unwrap(), pair)).collect();
    let hostname = config["Hostname"].as_str().filter(|name| !inspected[0]["Id"].as_str().unwrap().starts_with(name));
    let volumes: Vec<_> = config["Volumes"].as_object().into_iter().flat_map(|volumes| volumes.keys()).collect();
    essence(&json!({
        "host": host, "labels": labels, "env": env, "user": config["User"], "workdir": config["WorkingDir"],
        "hostname": hostname, "volumes": volumes,
    }))
}

fn assert_same_as_docker_create(sandbox: &Sandbox, flags: &str) {
    sandbox.job(WAIT);
    let mut started = sandbox.start(&format!("job.yml --docker-options {}", shlex::try_quote(flags).unwrap()));
    let ours = Engine::shared().job_container(&started.wait_for("ready\n").run_id().unwrap());
    let create = format!("create -w /workspace {flags} test/full true");
    // The engine fills in other defaults for a command that is older than itself.
    let api = docker("version -f {{.Server.APIVersion}}");
    let theirs = stdout_of(sandbox.program("docker".as_ref(), &create).env("DOCKER_API_VERSION", api));
    assert_eq!(settings(&ours), settings(&theirs), "{flags}");
    docker(&format!("rm -v {theirs}"));
    docker(&format!("exec -u 0 {ours} touch /jobrun/go"));
    started.finish().passes();
}

#[test]
fn options_mean_what_they_mean_to_docker_create() {
    let sandbox = Sandbox::new();
    sandbox.env("BARE", "from outside").write("vars.env", "# comment\nFILE=a b\n\n  BARE\nBOTH=file\nUNSET\n");
    sandbox.write("profile.json", "{\n  \"defaultAction\": \"SCMP_ACT_ALLOW\"\n}");
    sandbox.write(
        ".docker/config.json",
        r#"{"proxies": {"default": {"httpProxy": "http://127.0.0.1:1", "noProxy": "a"}}}"#,
    );
    sandbox.sh("mkdir data nodes; mknod nodes/card0 c 1 5; mknod nodes/card1 c 1 3");
    for flags in [
        "-v $BOX/data:/data:ro -v /anonymous --volume=named-by-test:/named -w /data --hostname box",
        "-e A=1 -e BARE -e NOT_SET -eB=x=y -e BOTH=flag --env-file vars.env -e no_proxy=b --label a=b -l c",
        "--network host --pid=host --ipc host --uts host --cap-add SYS_PTRACE --cap-add=net_admin --cap-drop MKNOD",
        "--net none --shm-size 16gb --add-host a:127.0.0.2 --dns 127.0.0.3 --dns-search x --dns-option ndots:2",
        "--shm-size=128G -m 512m --memory-swap -1 --memory-reservation 64m --cpus 1.5 --cpuset-cpus 0 -c 512 --pids-limit 100",
        "-m1g --memory-swap 2g --ulimit nofile=512:1024 --ulimit core=0 --ulimit stack=8388608 --sysctl net.ipv4.ip_forward=0",
        "--device $BOX/nodes --device $BOX/nodes/card0:/dev/card:rw --device /dev/zero:r --device-cgroup-rule 'c 1:3 mr'",
        "--user 1500:44 --group-add video --group-add 7 --runtime runc --read-only --privileged=false",
        "--security-opt seccomp=unconfined --security-opt no-new-privileges --tmpfs /a --tmpfs /b:size=1m,exec",
        "--security-opt seccomp=profile.json --mount type=bind,src=$BOX/data,dst=/d,readonly,bind-propagation=rprivate",
        "--mount type=tmpfs,target=/t,tmpfs-size=1m,tmpfs-mode=1770 --mount 'src=by-test,dst=/v,volume-nocopy,\"volume-label=a=b,c\"'",
    ] {
        assert_same_as_docker_create(&sandbox, &flags.replace("$BOX", sandbox.root().to_str().unwrap()));
    }
}

#[test]
fn privileged_works_or_the_error_says_why_not() {
    let sandbox = Sandbox::new();
    if Engine::shared().starts_privileged() {
        assert_same_as_docker_create(&sandbox, "--privileged --cap-add=ALL --pid=host -v /dev:/dev");
    } else {
        let ran = sandbox.job(WAIT).jobrun("job.yml --docker-options --privileged");
        ran.faults("engine", "Before version 23, --privileged").says("use a newer engine");
    }
}

/// No container with `--gpus` can start here, so the requests are compared as they are sent.
#[test]
fn gpus_are_requested_as_docker_create_requests_them() {
    let sandbox = Sandbox::new();
    let proxy = EngineProxy::start(&sandbox, |_| None);
    sandbox.job(WAIT);
    for gpus in ["all", "2", r#"'"device=0,1"'"#, r#"'driver=nvidia,"capabilities=compute,utility"'"#] {
        let ran = sandbox
            .jobrun(&format!("job.yml --docker-options {}", shlex::try_quote(&format!("--gpus {gpus}")).unwrap()));
        ran.faults("device", "could not select device driver");
        let create = proxy.requests().into_iter().rfind(|request| request.path.contains("/containers/create")).unwrap();
        let ours: Value = serde_json::from_slice(&create.body).unwrap();
        let theirs = docker(&format!("create --gpus {gpus} test/full true"));
        assert_eq!(
            essence(&ours["HostConfig"]["DeviceRequests"]),
            settings(&theirs)["host"]["DeviceRequests"],
            "{gpus}"
        );
        docker(&format!("rm {theirs}"));
    }
}

#[test]
fn the_entrypoint_is_not_run_and_any_shell_will_do() {
    let sandbox = Sandbox::new();
    let job = |image: &str, run: &str| {
        format!("container: {{image: {image}, options: -dit --rm --name x --entrypoint y}}\nphases: [{run}]")
    };
    let vendor = import_image(
        &sandbox,
        "busybox",
        &[r#"ENTRYPOINT ["/bin/false"]"#, "ENV SDK=1", "ENV PATH=/bin", "WORKDIR /opt"],
    );
    let ran = sandbox.run(&job(&vendor, r#"{run: 'echo "<$SDK $PWD>"; false; echo on'}"#));
    ran.ends("failed", 1, "").says("<1 /workspace>").says("entrypoint is not run; phases use sh").never_says("\non\n");
    sandbox.run(&job(&vendor, "{run: 'true', shell: bash}")).faults("image", "asks for bash");

    let outputs = "{run: 'echo a=b >>$JOBRUN_OUTPUT; echo >$HOME/x'}, {run: 'while :; do :; done', timeout: 1s}";
    let ran = sandbox.run(&job("test/bash", outputs));
    assert_eq!(ran.ends("timed_out", 124, "").result["phases"][0]["outputs"]["a"], "b");

    sandbox.sh("mkdir empty; touch empty/x; tar -C empty -cf empty.tar x");
    docker(&format!("import {} test/empty", sandbox.path("empty.tar").display()));
    sandbox.run(&job("test/empty", "{run: 'true'}")).faults("image", "the image test/empty: it has no sh or bash");
}

#[test]
fn whoever_the_user_is_they_can_write_and_git_accepts_them() {
    let sandbox = Sandbox::unprivileged();
    sandbox.sh(
        "mkdir mounted; touch mounted/f; git init -q src; cd src; mkdir d; echo x >d/f; git add .; git commit -qm x",
    );
    let as_app = import_image(&sandbox, "full", &["USER app", "ENV HOME=/root"]);
    let work = "touch new $HOME/new $JOBRUN_CACHE_C/new; echo y >>d/f; mv d e; mv e d; git status --short >/dev/null";
    for (container, first, second) in [
        (format!("image: {as_app}"), "app", "root"),
        ("image: test/full, user: host".into(), "nobody", "app"),
        ("image: test/full, user: '4321'".into(), "jobrun", "app"),
        ("image: test/full, options: --cap-drop ALL".into(), "root", "app"),
        ("image: test/full, options: '--read-only -v $BOX/mounted:/workspace/m'".into(), "root", "app"),
    ] {
        let ran = sandbox.run(&format!(
            "container: {{{container}}}\nsources: {{s: {{path: src}}}}\ncaches: {{c: /cache}}\nphases:
  - run: {work}; echo \"<$(whoami)>\"
  - {{user: {second}, run: '{work}; echo \"<then $(whoami)>\"'}}
  - run: {work}"
        ));
        ran.passes().says(&format!("<{first}>")).says(&format!("<then {second}>"));
    }
    assert_eq!(sandbox.sh("stat -c %u mounted mounted/f src/d/f; cat src/d/f"), "0\n0\n0\nx");
    sandbox.run("phases: [{user: nobody-here, run: 'true'}]").faults("image", "nobody-here");
}

#[test]
fn an_old_engine_is_spoken_to_in_its_own_version() {
    let sandbox = Sandbox::new();
    let proxy = EngineProxy::start(&sandbox, |request| {
        (request.path == "/version")
            .then(|| Reply::json(&json!({"Version": "18.09.9", "ApiVersion": "1.39", "MinAPIVersion": "1.12"})))
    });
    sandbox.sh("mkdir src; touch src/f");
    sandbox.run("sources: {s: {path: src}}\nartifacts: [f]\nphases: [{run: ls f}]").passes();
    let paths: Vec<_> = proxy.requests().into_iter().map(|request| request.path).collect();
    assert!(paths.iter().all(|path| path.starts_with("/v1.39/") || path == "/version" || path == "/info"), "{paths:?}");
    sandbox.jobrun("job.yml --docker-options '--gpus all'").faults("engine", "--gpus needs Engine 19.03");
}

#[test]
fn orphans_are_collected_whichever_shell_the_image_has() {
    let sandbox = Sandbox::new();
    // An orphan that has ended keeps its directory in /proc until the first process collects it.
    sandbox.job(
        "timeout: 60s\nphases:
  - run: |
      (: & echo $! >orphan); read -r orphan <orphan
      while [ -e /proc/$orphan ]; do :; done",
    );
    for image in ["full", "busybox", "bash"] {
        sandbox.jobrun(&format!("job.yml --image test/{image}")).passes();
    }
}

#[test]
fn root_has_a_writable_home_in_a_read_only_container_whatever_the_shell() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir -p image/root");
    let image = import_image(&sandbox, "busybox", &["ENV HOME=/root"]);
    sandbox
        .run(&format!("container: {{image: {image}, options: --read-only}}\nphases: [{{run: 'touch $HOME/f'}}]"))
        .passes();
}

#[test]
fn a_variable_arrives_whatever_its_name() {
    let sandbox = Sandbox::new();
    let image = import_image(&sandbox, "full", &["ENV from.image=1"]);
    let ran = sandbox.run(&format!("container: {{image: {image}, options: -e from-flag=2}}\nphases: [{{run: env}}]"));
    ran.passes().says("\nfrom.image=1\n").says("\nfrom-flag=2\n");
}

#[test]
fn a_home_whose_parent_is_missing_is_made() {
    let sandbox = Sandbox::new();
    let phases = r#"phases: [{run: 'touch $HOME/f; echo "<$HOME>"'}]"#;
    for user in ["0", "1234"] {
        let container = format!("container: {{image: test/full, options: -e HOME=/ci/home -u {user}}}");
        sandbox.run(&format!("{container}\n{phases}")).passes().says("</ci/home>");
    }
    sandbox.job(phases).jobrun("job.yml -e HOME=/ci/home").passes().says("</ci/home>");
}
