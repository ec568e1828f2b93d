//! Finding and reading job files and configs, and the dry run.

use serde_json::json;

use crate::support::*;

const PHASE: &str = "phases: [{name: a, run: 'true'}]";

#[test]
fn a_mistake_is_shown_on_its_line_with_the_nearest_key() {
    let sandbox = Sandbox::without_engine();
    let ran = sandbox.run("phases:\n  - name: a\n    run: 'true'\n    timout: 5s");
    let expected = "\
error: unknown key `timout`
 --> $BOX/job.yml:5:5
  |
5 |     timout: 5s
  |     ^^^^^^
  |
  = help: did you mean `timeout`?
";
    assert_eq!(ran.is_refused("").stderr.replace(sandbox.root().to_str().unwrap(), "$BOX"), expected);
    assert!(!sandbox.path("home").exists());
}

#[test]
fn check_and_run_refuse_the_same_files() {
    let sandbox = Sandbox::without_engine();
    for (job, words) in [
        ("phases: [{run: 'echo ${{ pr.title }}'}]", "move it to `env`"),
        ("prelude: echo ${{ sha }}\n$PHASE", "move it to `env`"),
        ("env:\n  A: 1\n  A: 2\n$PHASE", "`A` is repeated"),
        ("env: {A-B: 1}\n$PHASE", "cannot be a name"),
        ("env: {A: '${{ params.nope }}'}\n$PHASE", "unknown name `params.nope`"),
        ("env: {A: '${{ 1 | nope }}'}\n$PHASE", "nope"),
        ("timeout: 90\n$PHASE", "write it like 90s"),
        ("phases: []", "at least one"),
        ("description: none", "`phases` is missing"),
        ("phases: [{name: a, run: x}, {name: a, run: y}]", "two phases named `a`"),
        ("phases: [{run: x, script: y}]", "cannot go together"),
        ("phases: [{script: gone.sh}]", "gone.sh"),
        ("phases: [{name: a-b, run: x}, {run: x, if: phases.a-b.status}]", "phases['a-b']"),
        ("sources: {s: {archive: x, ref: y}}\n$PHASE", "`ref` has no meaning with `archive`"),
        ("sources: {s: {path: ., into: ../x}}\n$PHASE", "not a path inside the workspace"),
        ("skip: [{comment: [/skip]}]\n$PHASE", "`by` is missing"),
        ("params: {p: {choices: [a], default: b}}\n$PHASE", "`b` is not one of: a"),
        ("container: {image: x, options: --publish 80}\n$PHASE", "`--publish`"),
        ("container: {image: x, options: '-v /a:/workspace'}\n$PHASE", "where the workspace"),
        ("container: {image: x, workdir: here}\n$PHASE", "absolute"),
        ("container: {pull: never}\n$PHASE", "names no image"),
        ("extends: job.yml\n$PHASE", "in a circle"),
        ("artifacts: [../x]\n$PHASE", "`..`"),
    ] {
        sandbox.job(&job.replace("$PHASE", PHASE));
        sandbox.jobrun("check job.yml").is_refused(words);
        sandbox.jobrun("job.yml").is_refused(words);
    }
}

#[test]
fn bad_flags_and_configs_start_nothing() {
    let sandbox = Sandbox::without_engine();
    sandbox.job(&format!("params: {{n: {{type: int, env: N}}}}\nenv: {{A: '${{{{ pr.number }}}}'}}\n{PHASE}"));
    for (flags, words) in [
        ("", "give -p n=VALUE, or set N"),
        ("-p n=x", "`x` is not a whole number"),
        ("-p m=1", "did you mean `n`?"),
        ("-p n=1", "this job needs --pr"),
        ("-p n=1 --pr 5", "--pr needs a repository"),
        ("-p n=1 --pr '5;id'", "in digits"),
        ("-p n=1 --repo a/b/c", "OWNER/NAME"),
        ("-p n=1 --sha main", "not a commit hash"),
        ("-p n=1 --source x=.", "no source named `x`"),
        ("-p n=1 --runner far", "no runner named `far`"),
        ("-p n=1 --config gone.yml", "cannot read gone.yml"),
        ("-p n=1 -e GITHUB_TOKEN", "`secrets`"),
    ] {
        sandbox.jobrun(&format!("job.yml {flags}")).is_refused(words);
    }
    sandbox.config("limits:\n  logs: 1G").jobrun("check demo").is_refused("config.yml:2:3");
}

#[test]
fn files_past_the_limits_are_refused() {
    let sandbox = Sandbox::without_engine();
    sandbox.run(&format!("{PHASE}\n#{}", "x".repeat(1 << 20))).is_refused("limit of 1 MiB");
    sandbox.run(&format!("{PHASE}\nenv: {}{}", "[".repeat(5000), "]".repeat(5000))).exits(2);
    sandbox.run(&format!("{PHASE}\nenv: {{A: '${{{{ {}1 }}}}'}}", "1+".repeat(5000))).is_refused("limit of 4096 bytes");
    sandbox.run(&format!("{PHASE}\nartifacts: ${{{{ [1] * 200000 }}}}")).is_refused("limit of 100000 items");
    sandbox.run(&format!("{PHASE}\nartifacts: ${{{{ 'x' * 99999999 }}}}")).is_refused("limit of 1000000 steps");
}

#[test]
fn text_reaches_a_script_as_it_was_typed_even_from_windows() {
    let sandbox = Sandbox::on_host();
    let job = r#"container: test/full
params:
  python: {choices: [3.10, 3.11], default: 3.10, env: PY}
  gpu: {type: bool, default: OFF, env: WITH_GPU}
env: {A: ON, B: no, C: 3.10, D: 010, E: 1e3, F: 0755, G: 1e999, H: null, I: "${{ params.gpu }}", J: "${{ none }}"}
phases:
  - run: |
      echo "<$A $B $C $D $E $F $G $H $I ${J-unset}>"
  - script: windows.sh
"#;
    sandbox.write("JOB.YML", format!("\u{feff}{}", job.replace('\n', "\r\n")));
    sandbox.write("windows.sh", "\u{feff}echo \"<$PY $WITH_GPU>\"\r\ntrue\r\n");
    sandbox.env("WITH_GPU", "yes").env("PY", "");
    sandbox.jobrun("JOB.YML").passes().says("<ON no 3.10 010 1e3 0755 1e999 null ON unset>\n").says("<3.10 ON>\n");
}

#[test]
fn extends_merges_maps_adds_up_skip_and_replaces_other_lists() {
    let sandbox = Sandbox::without_engine();
    sandbox.write("base/from-base.sh", "echo base");
    sandbox.write(
        "base/common.yml",
        "container: {image: base, workdir: /w}\nparams: {p: {default: a}}\nenv: {A: 1, B: 1}\nartifacts: [one]\n\
         skip: [{if: params.p == 'b', reason: by the base}]\nphases: [{script: from-base.sh}]",
    );
    sandbox.job(
        "extends: base/common.yml\ncontainer: {image: own}\nenv: {B: 2}\nartifacts: [two]\n\
         skip: [{if: params.p == 'c', reason: by the job}]",
    );
    let plan = sandbox.jobrun("job.yml --dry-run --json").json();
    assert_eq!((&plan["container"]["image"], &plan["container"]["workdir"]), (&json!("own"), &json!("/w")));
    assert_eq!((&plan["env"], &plan["artifacts"]), (&json!({"A": "1", "B": "2"}), &json!(["two"])));
    assert_eq!(plan["phases"][0]["run"], "echo base");
    sandbox.jobrun("job.yml -p p=b").ends("skipped", 0, "by the base");
    sandbox.jobrun("job.yml -p p=c").ends("skipped", 0, "by the job");
}

#[test]
fn a_name_is_looked_up_in_jobrun_jobs_and_the_bundle_but_never_here() {
    let sandbox = Sandbox::on_host();
    sandbox.write("demo.yml", "container: test/full\nphases: [{run: echo planted}]");
    sandbox.jobrun("demo --image test/bash").passes().says("(bundled jobs/demo.yml)").says("Hello, world!");
    sandbox.jobrun("dmeo").is_refused("did you mean `demo`?");

    sandbox.write("jobs/demo.yaml", "description: Ours\ncontainer: test/full\nphases: [{run: echo ours}]");
    sandbox.env("JOBRUN_JOBS", sandbox.path("jobs").display());
    sandbox.jobrun("run demo").passes().says("jobs/demo.yaml)").says("ours\n");
    let listed = sandbox.jobrun("list --json").json();
    assert_eq!(listed.as_array().unwrap().iter().find(|job| job["name"] == "demo").unwrap()["description"], "Ours");
    sandbox.jobrun("list").exits(0).says("ixuca ");
    sandbox.jobrun("check").exits(0).says("bundled jobs/ixuca.yml: ok");
}

#[test]
fn a_dry_run_needs_no_engine_changes_nothing_and_shows_late_names_as_written() {
    let sandbox = Sandbox::without_engine();
    sandbox.config("rewrite: {far.example/: near.example/}");
    sandbox.job(
        "container:\n  image: far.example/x\n  options: --cpus ${{ host.cpus }} -e 'A=b c' -dit\n\
         phases:\n  - {name: a, run: x}\n  - {name: b, run: y, env: {B: '${{ 1 + 1 }} ${{ phases.a.status }}'}}",
    );
    let plan =
        sandbox.jobrun("job.yml --dry-run --json --result r.json --artifacts out --docker-options --privileged").json();
    assert_eq!(plan["phases"][1]["env"]["B"], "2 ${{ phases.a.status }}");
    let line = "docker run --rm -it -v \"$PWD\":/workspace -w /workspace --cpus='${{ host.cpus }}' --env='A=b c' \
                --privileged --entrypoint=sh near.example/x";
    assert_eq!(plan["docker_run"], line);
    sandbox.jobrun("job.yml --dry-run").exits(0).says("  - name: b\n").says("docker_run: docker run");
    assert!(["home", "r.json", "out"].iter().all(|name| !sandbox.path(name).exists()));
}

#[test]
fn mistakes_about_cards_are_refused_before_anything_starts() {
    let sandbox = Sandbox::without_engine();
    for (job, words) in [
        ("devices: {kind: cudo}\nphases: [{run: x}]", "did you mean `cuda`?"),
        ("devices: {kind: cuda, count: -1}\nphases: [{run: x}]", "not `all` or a number"),
        ("devices: {kind: cuda, require_all: true}\nphases: [{run: x}]", "needs `count: all`"),
        ("phases: [{run: x, needs_devices: true}]", "the job has no `devices`"),
        ("phases: [{run: x, max_parallel: 2}]", "no meaning without `each`"),
        ("devices: {kind: cuda}\ncontainer: {image: x, options: --gpus all}\nphases: [{run: x}]", "has not leased"),
    ] {
        sandbox.run(job).is_refused(words);
    }
    sandbox
        .config("runners: {a: {docker: '', devices: {corx: [0]}}}")
        .jobrun("check")
        .is_refused("did you mean `corex`?");
    sandbox.config("device_kinds: {x: {node: /dev/x}}").jobrun("check").is_refused("needs `{id}`");
}

#[test]
fn a_filter_that_does_not_exist_is_refused_before_the_first_phase() {
    let sandbox = Sandbox::on_host();
    let run = |rest: &str| {
        sandbox.run(&format!(
            "phases:\n  - {{name: a, run: echo x=y >>$JOBRUN_OUTPUT}}\n  - run: 'true'\n    if: phases.a.outputs.x{rest}"
        ))
    };
    run(" | splitt").is_refused("there is no filter named `splitt`");
    run(" | split | map('uper')").is_refused("there is no filter named `uper`");
    run(" is not defind").is_refused("there is no test named `defind`");
    run(".split()").is_refused("no method `split`");
    run(" | capture('(')").is_refused("not a regular expression");
    run(" | split | select('!=', '| is x.y(') | map('upper') | first is string").passes();
}

#[test]
fn a_slip_is_answered_with_its_cause_and_its_cure() {
    let sandbox = Sandbox::without_engine();
    sandbox.jobrun("frobnicate last").is_refused("there is no command or job named `frobnicate`");
    sandbox.jobrun("log last").is_refused("did you mean `jobrun logs`?");
    sandbox.job("container: {image: i, options: --pull never}\nphases: [{run: x}]");
    sandbox.jobrun("check").is_refused("use the key `container.pull`");
}
