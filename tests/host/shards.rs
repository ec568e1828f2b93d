//! `--shard`.

use serde_json::{Value, json};

use crate::support::*;

const FOUR_ITEMS: &str = "phases: [{each: [a, b, c, d], run: '[ ! -e $BOX/bad-$JOBRUN_ITEM ]'}]";

#[test]
fn bad_values_and_jobs_that_cannot_be_divided_are_refused() {
    let sandbox = Sandbox::on_host();
    sandbox.job(FOUR_ITEMS);
    for (value, why) in [
        ("0/2", "numbered from 1 to 2"),
        ("3/2", "numbered from 1 to 2"),
        ("1/0", "from 1 to 256 shards"),
        ("1/257", "from 1 to 256 shards"),
        ("1/99999999999999999999999", "from 1 to 256 shards"),
        ("2", "K/N"),
        ("/2", "K/N"),
        ("1/2/3", "K/N"),
    ] {
        sandbox.jobrun(&format!("job.yml --shard {value}")).is_refused(why);
    }
    sandbox.jobrun("watch job.yml --check ci -- --shard=1/2").is_refused("one verdict on the whole job");
    for phase in ["{run: ':'}", "{each: [a, b], run_all: true, run: ':'}"] {
        sandbox.job(&format!("phases: [{phase}]")).jobrun("job.yml --shard 1/2").is_refused("no list to divide");
    }
}

#[test]
fn machines_that_find_the_same_files_in_another_order_run_each_once() {
    let run = |shard: &str, files: &str| {
        let sandbox = Sandbox::on_host();
        sandbox.env("TOKEN", format!("a-secret-of-{shard}")).job(
            "secrets: [TOKEN]\nphases:
  - {name: list, run: 'echo tests=$(printf \"$PWD/%s \" $FILES) >>$JOBRUN_OUTPUT'}
  - {each: '${{ phases.list.outputs.tests | split }}', item_name: \"${{ item | split('/') | last }}\", run: ':'}",
        );
        let ran = sandbox.jobrun(&format!("job.yml --shard {shard} -e 'FILES={files}'"));
        let whole = ran.passes().result["phases"][1]["whole_list"].clone();
        ran.says(&format!("size {}, digest {}", whole["size"], whole["digest"].as_str().unwrap()));
        ran.says(&format!("job ({shard}) passed"));
        assert_eq!((&ran.result["shard"], &ran.result["tested"]["coverage"]), (&json!(shard), &json!("shard")));
        (ran.of_items(1, "name"), whole)
    };
    let (first, whole) = run("1/2", "a b c d e");
    assert_eq!((first, &whole["size"]), (json!(["a", "c", "e"]), &json!(5)));
    assert_eq!(run("2/2", "d e a c b"), (json!(["d", "b"]), whole.clone()));
    assert_ne!(run("2/2", "a b c d f").1, whole);
}

#[test]
fn a_shard_posts_its_own_status_and_exports_nothing() {
    let sandbox = Sandbox::on_host();
    let github = GitHub::start(&sandbox);
    sandbox.env("GITHUB_TOKEN", "a-token-for-tests").job(
        "repo: o/r\nparams: {p: {default: x}}\nexports: {all: {paths: made, to: '$BOX/${{ sha }}.tar.zst'}}
phases: [{each: [a, b], run: touch made}]",
    );
    sandbox.jobrun("job.yml --pr 1234 --post-status --shard 1/2").passes().says("nothing is exported");
    sandbox.jobrun("job.yml --pr 1234 --post-status --shard 2/2 --matrix p=x,y --result all.json").exits(0);
    sandbox.jobrun("job.yml --pr 1234 --post-status --shard 1/2 --item a").passes().says("no commit status");
    let posts = github.server.requests().into_iter().filter(|request| request.method == "POST");
    let statuses = posts.map(|request| serde_json::from_slice::<Value>(&request.body).unwrap());
    let passed = statuses.filter(|status| status["state"] == "success").map(|status| status["context"].clone());
    assert_eq!(Vec::from_iter(passed), ["jobrun/job (1/2)", "jobrun/job (p=x) (2/2)", "jobrun/job (p=y) (2/2)"]);
    assert_eq!(serde_json::from_str::<Value>(&sandbox.read("all.json")).unwrap()["shard"], "2/2");

    let export = sandbox.path(&format!("{HEAD_SHA}.tar.zst"));
    assert!(!export.exists());
    sandbox.jobrun("job.yml --pr 1234").passes();
    assert!(export.exists());
}

#[test]
fn a_rerun_and_the_printed_command_keep_the_shard() {
    let sandbox = Sandbox::on_host();
    sandbox.write("bad-d", "");
    sandbox.job(&format!("exports: {{all: {{paths: ., to: out.tar.zst}}}}\n{FOUR_ITEMS}"));
    let first = sandbox.jobrun("job.yml --sha 1111 --shard 2/2");
    assert!(first.exits(1).result["command"].as_str().unwrap().contains(" --shard 2/2"), "{first}");
    sandbox.sh("rm bad-d");
    let again = sandbox.jobrun(&format!("rerun {} --failed", first.run));
    assert_eq!(again.passes().of_items(0, "reused"), json!([first.run, null]));
    let whole_shard = sandbox.jobrun(&format!("rerun {}", first.run));
    assert_eq!(whole_shard.passes().of_items(0, "name"), json!(["b", "d"]));
    assert_eq!(whole_shard.of_items(0, "attempts"), json!([1, 1]));
    sandbox.jobrun("runs").says("job (2/2)");
}

#[test]
fn a_rerun_refuses_a_list_that_has_changed() {
    let sandbox = Sandbox::on_host();
    sandbox.write("list", "tests=a b c\n");
    sandbox.job(
        "phases:
  - {name: list, run: cat $BOX/list >>$JOBRUN_OUTPUT}
  - {name: test, each: '${{ phases.list.outputs.tests | split }}', run: '[ $JOBRUN_ITEM != b ]'}",
    );
    sandbox.jobrun("job.yml --shard 2/2").exits(1);
    sandbox.write("list", "tests=b c\n");
    sandbox.jobrun("rerun last").ends("fault", 2, "the list of phase test has changed");
}

#[test]
fn item_flags_and_a_dry_run_see_the_same_parts() {
    let sandbox = Sandbox::on_host();
    sandbox.job(FOUR_ITEMS);
    let chosen = |shard: &str| sandbox.jobrun(&format!("job.yml --shard {shard} --item d"));
    assert_eq!(chosen("1/2").passes().of_items(0, "name"), json!([]));
    let second = chosen("2/2");
    assert_eq!(second.passes().of_items(0, "name"), json!(["d"]));
    sandbox.jobrun("job.yml --shard 1/2 --item e").is_refused("matches no item");

    let preview = sandbox.jobrun("job.yml --shard 2/2 --dry-run --json").json();
    assert_eq!((&preview["shard"], &preview["phases"][0]["each"]), (&json!("2/2"), &json!(["b", "d"])));
    assert_eq!(preview["phases"][0]["whole_list"], second.result["phases"][0]["whole_list"]);
}

#[test]
fn shards_keep_each_others_artifacts_and_one_without_items_has_no_warning() {
    let sandbox = Sandbox::on_host();
    sandbox.job(
        "artifacts: [log]\njunit: [report.xml]
phases: [{each: [a, b], run: \"echo $JOBRUN_ITEM >log; echo '<testsuite/>' >report.xml\"}]",
    );
    for shard in ["1/3", "2/3", "3/3"] {
        let ran = sandbox.jobrun(&format!("job.yml --shard {shard} --artifacts out"));
        assert_eq!(ran.passes().result["warnings"], json!([]));
    }
    assert_eq!(sandbox.sh("grep -r . out/*/log").trim(), "out/shard-1-of-3/log:a\nout/shard-2-of-3/log:b");
}

#[test]
fn a_newer_run_cancels_only_the_same_shard() {
    let sandbox = Sandbox::on_host();
    sandbox.job(
        "concurrency: one-${{ host_env.HOME }}
phases: [{each: [a, b], run: 'echo ready; until [ -e $BOX/go ]; do sleep 0.05; done'}]",
    );
    let start = |shard: &str| {
        let mut started = sandbox.start(&format!("job.yml --shard {shard}"));
        started.wait_for("ready\n");
        started
    };
    let [old_first, second, new_first] = ["1/2", "2/2", "1/2"].map(start);
    old_first.finish().exits(130);
    sandbox.write("go", "");
    second.finish().passes();
    new_first.finish().passes();
}

#[test]
fn the_manuals_check_finds_a_missing_shard_and_one_with_another_list() {
    let (_, check) = blocks("sh").into_iter().find(|(_, text)| text.contains("whole_list")).unwrap();
    let sandbox = Sandbox::on_host();
    sandbox.job(
        "params: {p: {default: x}}\nphases:
  - {name: list, run: 'echo tests=$(cat $BOX/list) >>$JOBRUN_OUTPUT'}
  - {each: '${{ phases.list.outputs.tests | split }}', run: ':'}",
    );
    for matrix in ["", "--matrix p=1,2"] {
        sandbox.sh("rm -f shard-*.json");
        let check_after = |shard: u8, list: &str| {
            sandbox.write("list", list);
            sandbox.jobrun(&format!("job.yml {matrix} --shard {shard}/2 --result shard-{shard}.json")).exits(0);
            sandbox.sh(&format!("{} || true", check.trim()))
        };
        let answers = [check_after(1, "a b c"), check_after(2, "a b"), check_after(2, "c b a")];
        assert_eq!(answers, ["false", "false", "true"], "{matrix}");
    }
}

#[test]
fn a_rerun_of_a_refused_rerun_is_refused_too() {
    let sandbox = Sandbox::on_host();
    sandbox.job(
        "phases:
  - {name: list, run: 'echo tests=$(cat $BOX/list) >>$JOBRUN_OUTPUT'}
  - {each: '${{ phases.list.outputs.tests | split }}', run: '[ $JOBRUN_ITEM != b ]'}",
    );
    sandbox.write("list", "a b c d");
    sandbox.jobrun("job.yml --shard 2/2").exits(1);
    sandbox.write("list", "b c d e");
    for _ in 0..2 {
        sandbox.jobrun("rerun last --failed").exits(2).says("has changed");
    }
}

#[test]
fn tests_of_one_name_in_two_shards_get_no_label_if_only_one_fails_on_the_base() {
    let sandbox = Sandbox::on_host();
    sandbox.write(
        "test.sh",
        r#"[ ! -e "$1/bad-$JOBRUN_ITEM" ] || failure='<failure/>'
echo "<testsuite><testcase classname='T' name='basic'>$failure</testcase></testsuite>" >$JOBRUN_ITEM.xml; [ -z "$failure" ]"#,
    );
    sandbox.job("repo: o/r\njunit: ['*.xml']\nphases: [{each: [a, b], run: sh $BOX/test.sh $BOX}]");
    sandbox.write("bad-a", "");
    sandbox.jobrun("job.yml --branch main --sha 1111 --shard 2/2").passes();
    sandbox.jobrun("job.yml --branch main --sha 1111 --shard 1/2").exits(1);
    sandbox.write("bad-b", "");
    let ran = sandbox.jobrun("job.yml --pr 1 --branch main --sha 2222 --shard 2/2");
    assert_eq!(ran.exits(1).of_items(0, "label"), json!(["new"]));
    ran.says("T.basic").never_says("it failed on main");
}
