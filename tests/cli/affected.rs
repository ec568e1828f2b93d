//! `jobrun affected`, with the rules of the bundled `ascend-ops` job and others.

use serde_json::{Value, json};

use crate::support::*;

const GRAPH: &str = "OP_CATEGORY;act;OP_NAME;gelu;ACLNNTYPE\r\nOP_CATEGORY;act;OP_NAME;geglu;DEPENDENCIES;gelu;norm\n\
OP_CATEGORY;n;OP_NAME;norm;DEPENDENCIES;geglu\nOP_CATEGORY;n;OP_NAME;common\nOP_CATEGORY;act;OP_NAME;relu\n";

fn select(sandbox: &Sandbox, changed: &str, flags: &str) -> Ran {
    sandbox.write("changed", changed);
    sandbox.jobrun(&format!("affected ascend-ops --root tree --changed changed {flags}"))
}

#[test]
#[ignore = "needs $JOBRUN_CASES"]
fn recorded_commits_give_the_originals_groups() {
    let sandbox = Sandbox::without_engine();
    let commits = recorded("ascend-ops/commits.jsonl");
    sandbox.sh("mkdir -p tree/build/tmp; cp $JOBRUN_CASES/ascend-ops/ops_config.txt tree/build/tmp");
    assert_eq!(commits.len(), 200);
    for commit in commits {
        let changed: Vec<&str> =
            commit["changed"].as_array().unwrap().iter().map(|path| path.as_str().unwrap()).collect();
        assert_eq!(select(&sandbox, &changed.join("\n"), "--json").json(), commit["groups"], "{}", commit["commit"]);
    }
}

#[test]
fn each_file_and_each_unit_is_explained() {
    let sandbox = Sandbox::without_engine();
    sandbox.write("tree/build/tmp/ops_config.txt", GRAPH);
    let changed = "\u{feff}act/gelu/op_host/arch35/t.cpp\r\nact/gelu/README.md\r\nact/new/op_api/a.cpp\r\nact/relu/op_kernel/k.h\r\nscripts/x/op_api/y\r\n";
    let ran = select(&sandbox, changed, "--json");
    assert_eq!(
        ran.json(),
        json!([
            {"suite": "op_api_ut", "variant": "default", "test": ["new"], "build": ["new"]},
            {"suite": "op_host_ut", "variant": "ascend950", "test": ["geglu", "gelu", "norm"], "build": ["geglu", "gelu", "n.common", "norm"]},
        ])
    );
    assert!(ran.stderr.contains("the graph does not have new"), "{ran}");
    let ran = select(&sandbox, changed, "--explain");
    ran.says("t.cpp: gelu by ascend-ops.yml:")
        .says("; op_host_ut (ascend950) by ascend-ops.yml:")
        .says("README.md: ignored by");
    ran.says("; no suite rule matches")
        .says("y: no unit rule matches")
        .says("test norm: it depends on geglu")
        .says("test gelu: act/gelu/");
    assert_eq!(
        select(&sandbox, "experimental/n/common/op_graph/x", "--json -p experimental=on").json()[0]["test"],
        json!(["geglu", "n.common", "norm"])
    );
}

#[test]
fn the_changed_paths_may_come_on_stdin() {
    let sandbox = Sandbox::without_engine();
    sandbox.write("tree/build/tmp/ops_config.txt", GRAPH);
    let given = |list: &[u8]| {
        let mut command = sandbox.command("affected ascend-ops --root tree --changed - --json");
        command.stdin(std::fs::File::open(sandbox.write("list", list)).unwrap());
        sandbox.spawn(command).finish()
    };
    assert_eq!(given(b"\xef\xbb\xbfact/relu/op_api/a.cpp\r\n").json()[0]["test"], json!(["relu"]));
    assert_eq!(given(b"act/relu/op_api/\xd6\xd0.cpp").json()[0]["test"], json!(["relu"]));
    given(b"\xff\xfea\0").is_refused("cannot read stdin");
}

#[test]
fn a_plugin_needs_its_test_unless_it_was_deleted() {
    let sandbox = Sandbox::without_engine();
    let plugin = "common/src/framework/if_onnx_plugin.cpp";
    sandbox.write("tree/build/tmp/ops_config.txt", GRAPH);
    assert_eq!(select(&sandbox, plugin, "--json").json()[0]["test"], json!(["if"]));
    sandbox.write(&format!("tree/{plugin}"), "");
    assert!(
        select(&sandbox, plugin, "")
            .exits(1)
            .stderr
            .contains("needs common/tests/ut/framework/test_if_onnx_plugin.cpp")
    );
}

const JSON_JOB: &str = r#"repo: o/r
affected:
  graph: {file: deps.json, format: json}
  units: [{match: '^(\w+)/', unit: $1_lib}]
  suites: [{match: '\.cu$', suite: gpu}, {match: ., suite: cpu}]
phases: [{each: "${{ affected }}", run: x}]"#;

#[test]
fn renames_and_deletions_count_and_a_list_that_github_cut_selects_everything() {
    let sandbox = Sandbox::without_engine();
    sandbox.job(JSON_JOB).write("deps.json", r#"{"a_lib": [], "b_lib": [], "c_lib": ["b_lib"], "d_lib": []}"#);
    let tested = |flags: &str| -> Value {
        let groups = sandbox.jobrun(&format!("affected job.yml --json {flags}")).json();
        groups.as_array().unwrap().iter().map(|group| json!([group["suite"], group["test"]])).collect()
    };
    let github = GitHub::start(&sandbox);
    github.set("/files", json!([{"filename": "a/k.cu", "previous_filename": "b/k.c"}]));
    let expected = json!([["cpu", ["b_lib", "c_lib"]], ["gpu", ["a_lib"]]]);
    assert_eq!(tested("--pr 1234"), expected);
    sandbox.sh("git init -qb main; mkdir a b d; seq 99 >b/k.c; git add b; git commit -qm 1; git checkout -qb change; git mv b/k.c a/k.cu; git commit -qm 2");
    sandbox.sh("printf '%s\\n' output home >.git/info/exclude; git checkout -q main; echo >d/later; git add d; git commit -qm 3; git checkout -q change");
    assert_eq!(tested("--changed-since main"), expected);
    sandbox.jobrun("affected job.yml --changed-since=--output=x").is_refused("--changed-since");
    sandbox.jobrun("job.yml").is_refused("needs --pr, --changed or --changed-since");
    github.set("/files", vec![json!({"filename": "new/x"}); 3000]);
    assert_eq!(tested("--pr 1234")[0][1][4], "new_lib");
    github.set("/files", vec![json!({"filename": "a/x"}); 3000]);
    assert_eq!(
        tested("--pr 1234"),
        json!((["cpu", "gpu"].map(|suite| json!([suite, ["a_lib", "b_lib", "c_lib", "d_lib"]]))))
    );
    sandbox.job(&JSON_JOB.replace("$1_lib", "$2")).jobrun("check job.yml").is_refused("no group for `$2`");
}

/// Each file in `libs/NAME/` affects the unit NAME. `more` are further keys of `affected`.
fn libraries(sandbox: &Sandbox, more: &str) {
    sandbox.write("tree/deps.json", r#"{"a": [], "b": [], "c": [], "d": []}"#);
    sandbox.job(&format!(
        r#"sources: {{s: {{path: tree}}}}
affected: {{graph: {{file: deps.json}}, units: [{{match: '^libs/(\w+)/', unit: $1}}], suites: [{{match: ., suite: s}}], {more}}}
phases: [{{each: "${{{{ affected | map(attribute='test') | map('join') }}}}", run: 'echo "<$JOBRUN_ITEM>"'}}]"#
    ));
}

#[test]
fn each_of_gits_lists_is_read_or_refused() {
    let sandbox = Sandbox::on_host();
    libraries(&sandbox, "");
    sandbox.sh(
        "git init -q r; cd r; mkdir -p libs/{a,b,c}; seq 9 >libs/a/f; echo 1 >libs/c/f; git add .; git commit -qm 1
        git mv libs/a/f libs/b/é; echo 2 >libs/c/f; git add .",
    );
    let run = |git: &str| {
        sandbox.sh(&format!("git -C r {git} >changed"));
        sandbox.jobrun("job.yml --changed changed")
    };
    for flags in ["--name-status", "--name-status -z", "--name-only --no-renames -z"] {
        run(&format!("diff HEAD {flags}")).passes().says("<abc>");
    }
    for git in ["diff HEAD", "diff HEAD --stat", "diff HEAD --numstat", "diff HEAD --raw", "status -s", "status -z"] {
        run(git).is_refused("--changed: this looks like");
    }
}

#[test]
fn a_file_can_affect_everything_and_so_can_a_run_without_changes() {
    let sandbox = Sandbox::on_host();
    libraries(&sandbox, "everything: ['^CMakeLists.txt$'], ignore: ['txt$'], without_changes: everything");
    sandbox.write("changed", "CMakeLists.txt\n");
    sandbox.jobrun("job.yml --changed changed").passes().says("<abcd>").never_says("warning");
    sandbox.jobrun("job.yml").passes().says("<abcd>").never_says("warning");
    sandbox.job("affected: {everything: [x], units: [{match: '(.)', unit: $1}]}\nphases: [{run: x}]");
    sandbox.jobrun("check job.yml").is_refused("cannot list everything");
}

#[test]
fn a_run_that_selects_nothing_says_so_in_its_warnings() {
    let sandbox = Sandbox::on_host();
    libraries(&sandbox, "");
    sandbox.write("changed", "src/x.cu\n");
    let warnings = sandbox.jobrun("job.yml --changed changed").passes().result["warnings"].to_string();
    assert!(warnings.contains("1 of the changed files: src/x.cu") && warnings.contains("no test was"), "{warnings}");
}
