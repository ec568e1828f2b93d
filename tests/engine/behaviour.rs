//! What every runner must do alike. Each function here becomes a test for each way of running that is listed at the end.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use nix::sys::signal::Signal::{SIGKILL, SIGSTOP, SIGTERM};
use serde_json::{Value, json};

use crate::support::*;

/// A sandbox whose only runner is the one under test, and which has a rack of cards.
struct Place {
    rack: Rack,
    runner: Value,
    /// Whether its phases are processes of this machine, with its files.
    is_host: bool,
    _hidden_home: Option<Disk>,
    sandbox: Sandbox,
}

impl Place {
    fn new(way: &str) -> Self {
        let sandbox = if way == "on_cluster" { Sandbox::on_cluster() } else { Sandbox::new() };
        let engine = Engine::shared();
        let runner = match way {
            "on_host" | "on_host_without_marks" => json!({"host": true}),
            "on_cluster" => Cluster::shared().runner(),
            "over_tls" => json!({"docker": "tcp://127.0.0.1", "tls": engine.path("tls")}),
            "over_ssh" => json!({"docker": engine.over_ssh(&sandbox)}),
            _ => json!({"docker": engine.address()}),
        };
        // A mount made after the engine started is not in its namespace.
        let _hidden_home = (way == "unseen").then(|| Disk::mount(&sandbox, "home", "size=2g"));
        if way == "on_host_without_marks" {
            sandbox.through("prlimit --locks=1000");
        }
        let place =
            Self { rack: Rack::new(&sandbox), runner, is_host: way.starts_with("on_host"), _hidden_home, sandbox };
        if place.is_cluster() {
            Cluster::shared().offer(&place.rack.resource());
        }
        place.configure(&place.sandbox);
        place
    }

    fn is_cluster(&self) -> bool {
        self.runner["kubernetes"].is_object()
    }

    fn configure(&self, sandbox: &Sandbox) {
        let mut config = self.rack.config();
        config["runners"] = json!({"only": self.runner});
        sandbox.env("DOCKER_HOST", "unix:///nowhere").config(&config.to_string());
    }

    /// A command that leaves a process which is hard to end.
    fn stubborn(&self, seconds: &str) -> String {
        format!("(trap \"\" TERM; exec setsid sleep {seconds}) &")
    }
}

fn sources_variables_files_and_artifacts(place: Place) {
    let sandbox = &place.sandbox;
    sandbox.sh("mkdir -p src/{bin,lib} lib; echo 'echo tool' >src/bin/tool; chmod +x src/bin/tool; ln -s bin src/link");
    sandbox.sh("touch src/lib/hidden lib/shown; tar -C src -c . | zstd -q >src.tar.zst");
    sandbox.env("SECRET", "hunter2-secret").env("PRIVATE", "no").job(
        r#"sources: {a: {archive: src.tar.zst}, b: {path: lib, into: lib}}
secrets: [SECRET]
artifacts: [out/*]
phases:
  - name: one
    run: |
      echo "<$(echo lib/*) $(readlink link) ${PRIVATE:-unset} $CI $SECRET>"; echo "<stderr>" >&2
      echo "$PWD/bin" >>$JOBRUN_PATH; echo A=b >>$JOBRUN_ENV; echo o=p >>$JOBRUN_OUTPUT; echo Fine >>$JOBRUN_SUMMARY
  - env: {O: "${{ phases.one.outputs.o }}"}
    workdir: lib
    run: echo "<$(tool) $A $O ${PWD#$JOBRUN_WORKSPACE}>"; mkdir ../out; seq 200000 | tee ../out/numbers; exit 8
  - {when: failure, run: echo dumped}"#,
    );
    let ran = sandbox.jobrun("job.yml");
    ran.ends("failed", 8, "")
        .says("<lib/shown bin unset true ***>\n<stderr>")
        .says("<tool b p /lib>")
        .says("summary: Fine");
    ran.says("199999\n200000\n").says("dumped");
    sandbox.sh(&format!("seq 200000 | cmp - {}/artifacts/out/numbers", ran.record.display()));
}

fn every_character_of_gbk_passes_through(place: Place) {
    let sandbox = &place.sandbox;
    let all = Vec::from_iter((0x81..=0xfe).flat_map(|first| (0x40..=0xfe).flat_map(move |second| [first, second])));
    sandbox.write("src/all", &all);
    sandbox.write("env", [b"FROM_FILE=", &all[..2000]].concat());
    sandbox.write("first.sh", [b"printf 'A=%s\\n' '", &all[..], b"' >>$GITHUB_ENV"].concat());
    sandbox.job(
        r#"container: {image: test/full, options: --env-file env}
sources: {s: {path: src}}
artifacts: out/**
phases:
  - script: first.sh
  - run: |
      mkdir out; printf %s "$A" >"out/$(head -c 200 all)"; printf %s "$FROM_FILE" >out/from-file"#,
    );
    let saved = sandbox.jobrun("job.yml").passes().record.join("artifacts/out");
    assert!(std::fs::read(saved.join(OsStr::from_bytes(&all[..200]))).unwrap() == all);
    assert!(place.is_host || std::fs::read(saved.join("from-file")).unwrap() == all[..2000]);
}

fn caches_last_and_workspaces_do_not(place: Place) {
    let job = format!(
        "repo: o/r{}\ncaches: {{c: deep/cache}}\nphases: [{{run: 'echo x >>deep/cache/f; echo x >>g; echo \"<$(cat $JOBRUN_CACHE_C/f g | wc -l)>\"'}}]",
        unique_seconds()
    );
    place.sandbox.run(&job).passes().says("<2>");
    place.sandbox.run(&job).passes().says("<3>");
}

fn a_timeout_ends_its_own_phase_and_no_other(place: Place) {
    let kept = unique_seconds();
    let ended = unique_seconds();
    let mut started = place.sandbox.job(&format!(
        "phases:\n  - run: sleep {kept} &\n  - {{timeout: 2s, run: '{} wait'}}\n  - {{when: always, run: 'echo looking; sleep 600'}}",
        place.stubborn(&ended)
    )).start("job.yml");
    started.wait_for("looking\n");
    assert_eq!((sleepers(&kept), sleepers(&ended)), (1, 0));
    started.signal(SIGTERM);
    assert_eq!(started.finish().statuses()[1], "timed_out");
    eventually("the end of what was kept", || sleepers(&kept) == 0);
}

fn a_cancel_is_orderly_and_a_kill_leaves_nothing(place: Place) {
    for signal in [SIGTERM, SIGKILL] {
        let sandbox = &place.sandbox;
        let seconds = unique_seconds();
        let main = format!(
            "mkdir d; chmod 0 d; {} trap \"echo got TERM; exit\" TERM; echo ready; wait",
            place.stubborn(&seconds)
        );
        let mut started = sandbox.job(&format!("phases: [{{run: '{main}'}}]")).start("job.yml");
        started.wait_for("ready\n");
        eventually("the stubborn process", || sleepers(&seconds) == 1);
        started.signal_group(signal);
        let ran = started.wait();
        if signal == SIGTERM {
            ran.ends("cancelled", 130, "SIGTERM").says("got TERM");
        }
        eventually("the cleanup", || sleepers(&seconds) == 0 && sandbox.remains(&ran.run).is_empty());
        assert_eq!(sandbox.result(&ran.run)["status"], "cancelled");
    }
}

fn the_job_ends_at_its_deadline_when_jobrun_hangs(place: Place) {
    let seconds = unique_seconds();
    let mut started =
        place.sandbox.job(&format!("timeout: 10s\nphases: [{{run: 'sleep {seconds}; :'}}]")).start("job.yml");
    eventually("the phase", || sleepers(&seconds) == 1);
    started.wait_for("==>").signal(SIGSTOP);
    eventually("the job's end", || sleepers(&seconds) == 0);
}

fn cards_are_queued_for_and_items_spread_over_them(place: Place) {
    let sandbox = &place.sandbox;
    let rack = &place.rack;
    let mut holder = sandbox.job(&rack.job("count: 3", "phases: [{run: echo holding; sleep 600}]")).start("job.yml");
    holder.wait_for("holding\n");
    let mut waiter = sandbox.job(&rack.job("count: 2", r#"phases:
  - run: touch built; echo "<$JOBRUN_DEVICES>"
  - {each: [a, b], per_device: 1, needs_devices: true, run: 'echo "<$JOBRUN_ITEM $JOBRUN_DEVICES $VISIBLE>"; mv built tested || :'}
  - {each: [1, 2], item_devices: '${{ item }}', run: 'echo "<$JOBRUN_ITEM cards: $VISIBLE>"'}
  - run: ls tested; echo "<$JOBRUN_DEVICES>""#)).start("job.yml");
    waiter.wait_for("waiting for");
    holder.signal(SIGKILL);
    let afterwards = if place.is_cluster() { "tested\n<0,1>" } else { "tested\n<>" };
    waiter
        .finish()
        .passes()
        .says("<a 0 0>")
        .says("<b 1 1>")
        .says("<2 cards: 0,1>")
        .says("<1 cards: 0>")
        .says(afterwards);
    let run = holder.wait().run;
    eventually("the cleanup", || sandbox.remains(&run).is_empty());
}

fn a_newer_run_cancels_the_older_and_starts_once_that_has_let_go(place: Place) {
    let sandbox = &place.sandbox;
    let seconds = unique_seconds();
    let other = Sandbox::new();
    place.configure(&other);
    Engine::shared().over_ssh(&other);
    let job = |repo: &str, run: &str| format!("repo: o/{repo}\nconcurrency: g-{seconds}\nphases: [{{run: '{run}'}}]");
    let mut older = sandbox.job(&job("r", &format!("{} echo ready; wait", place.stubborn(&seconds)))).start("job.yml");
    older.wait_for("ready\n");
    other.run(&job("another", "true")).passes().never_says("cancelling");
    assert_eq!(sleepers(&seconds), 1);
    let mut newer = other.job(&job("R", "echo begun; sleep 600")).start("job.yml");
    newer.wait_for(&format!("cancelling the older run {}", older.run_id().unwrap())).wait_for("begun\n");
    assert_eq!(sleepers(&seconds), 0);
    older.finish().ends("cancelled", 130, "a newer run");
    newer.signal(SIGTERM);
    newer.finish().ends("cancelled", 130, "SIGTERM");
}

fn the_log_says_how_the_workspace_was_made(place: Place) {
    place.sandbox.write("src/f", "");
    let ran = place
        .sandbox
        .run("container: {image: test/full, options: --ipc private}\nsources: {s: {path: src}}\nphases: [{run: ls f}]");
    ran.passes().says(match place.runner["docker"].as_str() {
        _ if place.is_host => "this ignores the image, the `docker run` options",
        _ if Engine::maps_ids() => "the engine maps user ids",
        _ if place._hidden_home.is_some() => "the engine cannot see jobrun's files",
        Some(address) if address.starts_with("unix") => "a copy-on-write overlay",
        _ => "sent through the API",
    });
}

fn a_shell_has_a_real_terminal_and_all_that_a_phase_would(place: Place) {
    let sandbox = &place.sandbox;
    let seconds = unique_seconds();
    sandbox.write("src/file", "from the source");
    let rest = "sources: {s: {path: src}}\nenv: {A: b}\nsecrets: [KEY]\nprelude: 'set -e; greet() { echo \"<hello $SDK>\"; }'\nphases: [{run: exit 1}]";
    let mut shell =
        OnTerminal::start(sandbox.env("KEY", "hunter2-secret").job(&place.rack.job("count: 2", rest)), "shell job.yml");
    shell.wait_for("jobrun:/").types("false; greet; echo \"<$(cat file) $A ${#KEY} $VISIBLE $(stty size)>\"\r");
    shell.wait_for("<hello ready>").wait_for("<from the source b 14 0,1 30 100>").resize(40, 132);
    shell
        .types("until [ \"$(stty size)\" = '40 132' ]; do sleep 0.1; done; printf '\\001\\002resized\\n'\r")
        .wait_for("\x01\x02resized");
    shell.types(&format!("sleep {seconds}\r"));
    eventually("the command", || sleepers(&seconds) == 1);
    shell.types("\x03");
    eventually("the command's end", || sleepers(&seconds) == 0);
    shell.types("exit 7\r");
    shell.finish().ends("failed", 7, "the shell exited with 7");
}

fn hard_links_and_fractions_of_times_reach_the_workspace(place: Place) {
    place.sandbox.sh("mkdir src; touch -d @1000000000.25 src/a; ln src/a src/b; touch -d @1000000000.5 src/c");
    let job = "sources: {s: {path: src}}\nphases: [{run: 'stat -c \"<%h %Y>\" b; [ ! c -nt a ] || echo c is newer'}]";
    let ran = place.sandbox.run(job);
    ran.passes().says("<2 1000000000>");
    // A pod unpacks with the image's tar, and busybox's drops the fractions.
    assert_eq!(ran.stdout.contains("c is newer"), !place.is_cluster(), "{ran}");
}

fn an_export_keeps_links_modes_and_times_and_holds_no_cards(place: Place) {
    let rest = "exports: {e: {paths: d, to: '$BOX/on-${{ devices.count }}.tar.zst'}}
phases:
  - run: mkdir d; cd d; seq 500000 >a; chmod 741 a; touch -d @1000000000 a; ln a hard; ln -s /nowhere soft";
    let ran = place.sandbox.run(&place.rack.job("count: 2", rest));
    ran.passes();
    let seen =
        place.sandbox.sh("tar -xpf on-2.tar.zst; seq 500000 | cmp - d/a; stat -c '%a %h %Y' d/hard; readlink d/soft");
    assert_eq!(seen, "741 2 1000000000\n/nowhere");
    // A pod has its cards for as long as it lives.
    assert_eq!(ran.stdout.find("gave back") < ran.stdout.find("export e: packing"), !place.is_cluster(), "{ran}");
}

macro_rules! suite {
    ($ways:tt: $($case:ident),*) => { $(suite!(@case $case $ways);)* };
    (@case $case:ident [$($(#[$only:meta])* $way:ident),*]) => {
        mod $case {
            $(#[test] $(#[$only])* fn $way() { super::$case(super::Place::new(stringify!($way))) })*
        }
    };
}

suite!([locally, unseen, over_tls, over_ssh, on_host, on_host_without_marks, on_cluster]:
    sources_variables_files_and_artifacts,
    a_cancel_is_orderly_and_a_kill_leaves_nothing,
    cards_are_queued_for_and_items_spread_over_them,
    the_log_says_how_the_workspace_was_made,
    a_shell_has_a_real_terminal_and_all_that_a_phase_would
);

// These are about files. Over TLS and ssh, files go through the API, as they do for `unseen`.
suite!([locally, unseen, on_host, on_cluster]:
    hard_links_and_fractions_of_times_reach_the_workspace,
    an_export_keeps_links_modes_and_times_and_holds_no_cards,
    caches_last_and_workspaces_do_not,
    every_character_of_gbk_passes_through
);

// These are about processes, so one engine at a distance is enough.
suite!([locally, over_ssh, on_host, on_host_without_marks, on_cluster]:
    a_timeout_ends_its_own_phase_and_no_other,
    the_job_ends_at_its_deadline_when_jobrun_hangs,
    a_newer_run_cancels_the_older_and_starts_once_that_has_let_go
);
