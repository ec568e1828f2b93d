//! No mount of a job reaches jobrun's own records and caches. These jobs mount nothing but their sandbox.

use serde_json::json;

use crate::support::*;

/// Lists all of jobrun's files that it can read below `/box`.
const LOOK: &str =
    r#"echo "<$(find /box -type f \( -name lock -o -name entry.json -o -name 'history.db*' \) 2>/dev/null)>""#;

/// Moves its home to `top/home`.
fn prepare(sandbox: &Sandbox) {
    sandbox.sh("mkdir -p top/other; touch top/other/theirs data");
    sandbox.env("JOBRUN_HOME", sandbox.path("top/home").display());
}

fn job(options: &str, script: &str) -> String {
    let container = json!({"image": "test/full", "options": options});
    format!("container: {container}\nsources: {{s: {{file: data}}}}\nphases: {}", json!([{"run": script}]))
}

#[test]
fn a_cleaner_in_a_job_finds_none_of_them() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir top; touch data");
    sandbox.env("HOME", sandbox.path("top").display()).config("history: top/shared/history.db");
    sandbox.env("XDG_STATE_HOME", sandbox.path("top/state").display());
    let run = |script: &str| {
        let mut command = sandbox.job(&job("-v $BOX/top:/box", script)).command("job.yml");
        command.env_remove("JOBRUN_HOME");
        sandbox.spawn(command).wait()
    };
    run(LOOK).exits(0).says("<>");
    sandbox.sh("touch top/.cache/theirs; chmod 777 top/.cache");
    run("echo x >/box/shared/history.db || true; rm -rf /box/.cache /box/state /box/shared || true").exits(0);
    assert_eq!(
        sandbox.sh("ls top/.cache; ls top/state/jobrun/runs | wc -l; head -c 6 top/shared/history.db"),
        "jobrun\n2\nSQLite"
    );
    run("true").exits(0).says("from the cache").never_says("warning");
}

#[test]
fn a_job_cannot_change_published_runs() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir -p top/published; touch data");
    sandbox.config("publish: {to: top/published}");
    let first = sandbox.run(&job("", "true"));
    sandbox.run(&job("-v $BOX/top:/box", "rm -rf /box/published/*; touch /box/published/forged")).passes();
    assert!(sandbox.path(&format!("top/published/{}/index.html", first.run)).exists());
    assert!(!sandbox.path("top/published/forged").exists());
}

#[test]
fn however_the_mount_is_written() {
    let sandbox = Sandbox::new();
    prepare(&sandbox);
    sandbox.sh("ln -s top link; mkdir top/moved top/home; ln -s ../moved top/home/cache");
    sandbox.env("JOBRUN_HOME", sandbox.path("link/home").display());
    let top = sandbox.path("top").display().to_string();
    let mut all = vec![
        "-v $BOX/top:/box:ro".to_owned(),
        "-v $BOX/link/:/box/ -v $BOX//top/other/..:/box/../box/other".into(),
        "--mount type=bind,src=./top,dst=/box,readonly".into(),
    ];
    let volume = format!("of-host-{}", unique_seconds());
    if !Engine::maps_ids() {
        docker(&format!("volume create -o type=none -o o=bind -o device={top} {volume}"));
        all.push(format!("-v {volume}:/box"));
        all.push("--mount dst=/box,volume-opt=type=none,volume-opt=o=bind,volume-opt=device=$BOX/top".into());
    }
    for options in all {
        sandbox.run(&job(&options, &format!("{LOOK}; find /box -name theirs"))).passes().says("<>").says("/theirs");
    }
    // Another mount is in the way, and must get no directory for a cover.
    sandbox.sh("mkdir empty");
    sandbox.run(&job("-v $BOX:/box -v $BOX/empty:/box/top", "true")).passes();
    assert_eq!(sandbox.sh("ls empty; ls top | xargs"), "home moved other");
}

#[test]
fn under_another_mount_point_of_the_host_and_in_the_engines_storage() {
    let sandbox = Sandbox::new();
    prepare(&sandbox);
    sandbox.sh("mkdir alias; mount --bind top alias");
    let _alias = Disk(sandbox.path("alias"));
    let engine = Engine::private(&sandbox);
    sandbox.env("DOCKER_HOST", engine.address());
    sandbox.run(&job("-v $BOX/alias:/box:ro", &format!("{LOOK}; ls /box/other"))).passes().says("<>").says("theirs");

    let storage = engine.docker("info -f {{.DockerRootDir}}");
    let job = job(&format!("-v {storage}:/box:ro"), "touch /c/f; echo \"<$(ls /box/volumes)>\"");
    sandbox.run(&format!("caches: {{c: /c}}\n{job}")).passes().says("<>");
}

#[test]
fn in_each_container_of_a_job() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    prepare(&sandbox);
    let phases = [false, true, false].map(|needs| json!({"run": LOOK, "needs_devices": needs}));
    let ran = sandbox.run(&format!(
        "container: {{image: test/full, options: '-v $BOX/top:/box'}}\ndevices: {{kind: {}}}\nphases: {}",
        rack.kind,
        json!(phases)
    ));
    assert_eq!(ran.passes().stdout.matches("<>\n").count(), 3, "{ran}");
}

#[test]
fn a_mount_that_cannot_hide_them_is_refused() {
    let sandbox = Sandbox::new();
    prepare(&sandbox);
    sandbox.sh("ln -s top/home/runs link");
    for source in
        ["$BOX/top/home", "$BOX/top/other/../home/cache", "$BOX/link", "$BOX/top/home/new", "jobrun-cache-v1-x"]
    {
        let ran = sandbox.run(&job(&format!("-v {source}:/box"), "echo reached"));
        ran.says("a job may not mount").says("jobrun's own").never_says("reached\n");
    }
    assert!(!sandbox.path("top/home/new").exists());
}

#[test]
fn nothing_is_made_on_a_machine_that_does_not_have_them() {
    let sandbox = Sandbox::new();
    // A mount made after the engine started is not in its namespace.
    let _unseen = Disk::mount(&sandbox, "top", "size=2g");
    prepare(&sandbox);
    let job = "container: {image: test/full, options: '-v $BOX/top:/box'}\nphases: [{run: 'echo \"<$(ls /box)>\"'}]";
    sandbox.run(job).passes().says("<>");
}

#[test]
fn on_a_node_of_a_cluster() {
    let sandbox = Sandbox::on_cluster();
    prepare(&sandbox);
    let mut runner = Cluster::shared().runner();
    runner["kubernetes"]["caches"] = json!({"host_path": sandbox.path("top/store")});
    sandbox.config(&json!({"runners": {"only": runner}, "history": "top/history.db"}).to_string());
    let job = job("-v $BOX/top:/box", &format!("touch /c/lock || true; {LOOK}; ls /box/other"));
    sandbox.run(&format!("caches: {{c: /c}}\n{job}")).passes().says("<>").says("theirs");
    sandbox.run(&job).passes().says("<>");
}
