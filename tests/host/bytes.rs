//! Names, values and scripts that are not UTF-8 pass through unchanged.

use std::{ffi::OsString, fs, os::unix::ffi::OsStringExt};

use crate::support::*;

/// Chinese in GBK. The last three characters end in a backquote, `|` and `\`.
const GBK: &[u8] = b"\xd6\xd0\xce\xc4-\x81`\x81|\x95\\";
const SHOWN: &str = r"\xD6\xD0\xCE\xC4-\x81`\x81|\x95\";
/// For a script. It prints its input in hexadecimal digits, between `<` and `>`.
const HEX: &str = r#"hex() { echo "<$(od -An -v -tx1 | tr -d ' \n')>"; }"#;
const IN_HEX: &str = "<d6d0cec42d8160817c955c>";

/// With [`GBK`] in place of each `@`.
fn gbk(text: &str) -> Vec<u8> {
    Vec::from_iter(text.split('@').map(str::as_bytes)).join(GBK)
}

fn word(text: &str) -> OsString {
    OsString::from_vec(gbk(text))
}

/// Its job has the function `hex`, and `$G`.
fn sandbox_with(job: &str) -> Sandbox {
    let sandbox = Sandbox::on_host();
    sandbox.write("gbk", GBK);
    sandbox.job(&format!("prelude: |\n  {HEX}; G=$(cat $BOX/gbk)\n{job}"));
    sandbox
}

/// jobrun's own environment has `V`.
fn jobrun(sandbox: &Sandbox, line: &str) -> Ran {
    let mut command = sandbox.command("");
    command.args(line.split(' ').map(word)).env("V", word("@"));
    sandbox.spawn(command).finish()
}

#[test]
fn what_a_phase_writes_to_its_files_reaches_later_phases_and_the_workflow() {
    let sandbox = sandbox_with(
        r#"phases:
  - name: one
    run: |
      printf 'A=%s\n' "$G" >>$GITHUB_ENV; printf 'o<<E\n%s\nE\n' "$G" >>$GITHUB_OUTPUT; printf %s "$G" >>$GITHUB_STEP_SUMMARY
      mkdir "$G"; cp /bin/true "$G/tool"; printf '%s\n' "$PWD/$G" >>$GITHUB_PATH
  - env: {O: "${{ phases.one.outputs.o }}"}
    workdir: ${{ phases.one.outputs.o }}
    run: tool; for v in "$A" "$O" "${PWD##*/}"; do printf %s "$v" | hex; done"#,
    );
    sandbox.env("GITHUB_ACTIONS", "true").env("GITHUB_OUTPUT", "outputs").env("GITHUB_STEP_SUMMARY", "summary");
    let ran = jobrun(&sandbox, "job.yml");
    ran.passes().says(&format!("{IN_HEX}\n").repeat(3)).says(&format!("summary: {SHOWN}"));
    assert!(fs::read(sandbox.path("outputs")).unwrap().starts_with(&gbk("o=@\n")));
    assert!(fs::read(sandbox.path("summary")).unwrap().windows(GBK.len()).any(|part| part == GBK));
    assert_eq!(fs::read(ran.record.join("summary.md")).unwrap(), gbk("@\n"));
}

#[test]
fn values_from_the_caller_reach_the_phases_and_those_of_a_rerun() {
    let sandbox = sandbox_with(
        r#"params: {a: {env: A}, v: {env: V, default: other}}
env: {H: "${{ host_env.V }}", P: "${{ params.v }}"}
phases: [{run: 'for v in "$A" "$E" "$V" "$H" "$P"; do printf %s "$v" | hex; done'}]"#,
    );
    let all = format!("{IN_HEX}\n").repeat(5);
    let ran = jobrun(&sandbox, "job.yml -p a=@ -e E=@ -e V");
    ran.passes().says(&all);
    jobrun(&sandbox, "rerun last").passes().says(&all);
    let mut repeat = sandbox.program("sh".as_ref(), "-c");
    repeat.arg(ran.result["command"].as_str().unwrap().replacen("jobrun", binary(), 1)).env("V", word("@"));
    sandbox.spawn(repeat).finish().passes().says(&all);
}

#[test]
fn a_script_file_is_run_as_it_is_but_a_job_file_must_be_utf8() {
    let sandbox = sandbox_with("phases: [{script: test.sh}]");
    sandbox.write("test.sh", gbk("# @\nprintf %s '@' | hex\n"));
    jobrun(&sandbox, "job.yml").passes().says(IN_HEX);
    sandbox.sh("echo true | iconv -t UTF-16 >test.sh");
    jobrun(&sandbox, "job.yml").is_refused("it is UTF-16");
    sandbox.write("job.yml", gbk("phases: [{run: ':'}]\n# @\n"));
    jobrun(&sandbox, "job.yml").is_refused("line 2 is not UTF-8");
}

#[test]
fn artifacts_and_test_reports_keep_their_names() {
    let sandbox = sandbox_with(
        r#"artifacts: ['out/**']
junit: ['*.xml']
phases:
  - run: |
      mkdir -p "out/$G"; echo one >"out/$G/$G.log"; echo two >"out/$(printf '\377')"; echo three >"out/$(printf '\376')"
      printf '<testsuite><testcase name="%s"><failure/></testcase></testsuite>' "$G" >"$G.xml""#,
    );
    // The second run knows the files of the first as its own.
    for _ in 0..2 {
        let ran = jobrun(&sandbox, "job.yml --artifacts saved");
        ran.passes().says(&format!("artifact: out/{SHOWN}/{SHOWN}.log")).never_says("warning");
        assert_eq!(fs::read(sandbox.root().join(word("saved/out/@/@.log"))).unwrap(), b"one\n");
        assert_eq!(sandbox.sh("find saved/out -type f | wc -l"), "3");
        assert_eq!(ran.result["tests"]["failed"], 1);
    }
    let page = fs::read_to_string(sandbox.jobrun("report").exits(0).stdout.trim()).unwrap();
    assert!(page.contains(SHOWN));
}

#[test]
fn changed_files_become_items_under_their_own_names() {
    let sandbox = sandbox_with(
        r#"sources: {s: {path: repo}}
phases: [{each: "${{ changed }}", run: 'cat "$JOBRUN_ITEM"'}]"#,
    );
    sandbox.sh(r#"mkdir repo; cd repo; git init -q; echo in-gbk >"$(cat ../gbk)"; echo in-utf8 >中文; git add .; git ls-files >../quoted"#);
    sandbox.write("plain", gbk("@\n中文\n"));
    for list in ["quoted", "plain"] {
        jobrun(&sandbox, &format!("job.yml --changed {list}")).passes().says("in-gbk").says("in-utf8").says("中文");
    }
    jobrun(&sandbox, "logs --item @").exits(0).says("in-gbk");
    jobrun(&sandbox, "job.yml --changed plain --item @").passes().says("in-gbk").never_says("in-utf8");
}

#[test]
fn a_secret_is_passed_on_and_masked() {
    let script = r#"run: |
      printf %s "$S" | hex; printf '[%s]\n' "$S"; printf %s "$S" | base64; (LC_ALL=C; set -x; : "$S")
      printf 'o=%s\n' "$S" >>$GITHUB_OUTPUT; printf %s "$S" >"kept-$S"; exit 1"#;
    let declared = "run: printf '::add-mask::%s\\n' \"$G\"; printf 'S=%s\\n' \"$G\" >>$GITHUB_ENV";
    for first in ["secrets: [V]\nenv: {S: '${{ host_env.V }}'}\nphases:".to_owned(), format!("phases:\n  - {declared}")]
    {
        let sandbox = sandbox_with(&format!("artifacts: kept-*\n{first}\n  - {script}"));
        let ran = jobrun(&sandbox, "job.yml");
        ran.exits(1).says(IN_HEX).says("[***]\n***\n").never_says("\\326").never_says("xD6").never_says("\u{fffd}");
        assert_eq!(fs::read_to_string(ran.record.join("artifacts/kept-***")).unwrap(), "*".repeat(GBK.len()));
        assert!(!ran.result.to_string().contains('\u{10ffd6}'), "{}", ran.result);
    }
}

#[test]
fn a_secret_is_masked_as_python_escapes_its_bytes() {
    let script =
        r#"printf '%s\n' '[\xd6\xd0\xce\xc4-\x81`\x81|\x95\\]' '[\udcd6\udcd0\udcce\udcc4-\udc81`\udc81|\udc95\\]'"#;
    let job = format!("secrets: [V]\nphases: [{{run: {}}}]", serde_json::json!(script));
    jobrun(&sandbox_with(&job), "job.yml").passes().says("[***]\n[***]\n");
}

#[test]
fn a_secret_is_masked_before_a_report_is_decoded() {
    for encoding in ["GBK", "UTF-8"] {
        let report = format!(
            r#"<?xml version="1.0" encoding="{encoding}"?><testsuite><testcase name="t"><failure message="[$G]"/></testcase></testsuite>"#
        );
        let script = format!("cat >r.xml <<END\n{report}\nEND\nexit 1");
        let job = format!("secrets: [V]\njunit: r.xml\nphases: [{{run: {}}}]", serde_json::json!(script));
        jobrun(&sandbox_with(&job), "job.yml").exits(1).says("[***]");
    }
}

#[test]
fn a_run_in_such_a_directory_can_be_run_again_and_never_takes_another_for_it() {
    let sandbox = Sandbox::on_host();
    let directory = sandbox.root().join(word("@"));
    fs::create_dir(&directory).unwrap();
    let run = |job: &str, line: &str| {
        fs::write(
            directory.join("job.yml"),
            format!("{job}\nsources: {{s: {{path: .}}}}\nphases: [{{run: ls job.yml}}]"),
        )
        .unwrap();
        let mut command = sandbox.command(line);
        command.current_dir(&directory);
        sandbox.spawn(command).finish()
    };
    let first = run("", "job.yml");
    sandbox.jobrun(&format!("rerun {}", first.passes().run)).passes();
    run("exports: {e: {paths: ., to: out.tar.zst}}", "job.yml").is_refused("/out.tar.zst is not UTF-8");
    run("container: {image: x, options: '-v ./:/m'}", "job.yml --runner docker")
        .is_refused(&format!("{SHOWN} is not UTF-8"));
}

#[test]
fn a_key_that_needs_utf8_says_so() {
    for key in [
        "sources: {s: {file: 'http://127.0.0.1:1/${{ host_env.V }}'}}",
        "exports: {e: {paths: [.], to: 'out/${{ host_env.V }}.tar.zst'}}",
    ] {
        let ran = jobrun(&sandbox_with(&format!("{key}\nphases: [{{run: ':'}}]")), "job.yml");
        ran.is_refused("`host_env.V` is not UTF-8");
    }
}

#[test]
fn a_job_runs_from_a_directory_with_such_a_name() {
    let sandbox = sandbox_with("sources: {s: {path: .}}\nartifacts: job.yml\nphases: [{run: cat job.yml}]");
    sandbox.sh(r#"mkdir "$(cat gbk)"; cp job.yml "$(cat gbk)""#);
    let directory = sandbox.root().join(word("@"));
    let mut command = sandbox.command("job.yml --artifacts out --result result.json");
    command.current_dir(&directory);
    sandbox.spawn(command).finish().passes();
    assert!(directory.join("out/job.yml").exists() && directory.join("result.json").exists());
}

#[test]
fn chinese_names_line_up_in_the_list_of_jobs() {
    let sandbox = Sandbox::on_host();
    for name in ["编译和测试所有的算子", "a"] {
        sandbox.write(&format!("jobs/{name}.yml"), "description: Mine\nphases: [{run: ':'}]");
    }
    let listed = sandbox.env("JOBRUN_JOBS", "jobs").jobrun("list");
    listed.says("编译和测试所有的算子  Mine").says(&format!("{:20}  Mine", "a"));
}

#[test]
fn a_chinese_name_from_git_is_shown_as_a_name() {
    let sandbox = Sandbox::on_host();
    sandbox.sh("git init -q app; cd app; touch 模型.bin; git add .; git commit -qm 1");
    sandbox.sh("cd app; echo '*.bin filter=lfs' >.gitattributes; git add .gitattributes; git commit -qm 2");
    sandbox.env("GIT_CONFIG_NOSYSTEM", 1).tool("git-lfs", "exit 127");
    sandbox.run("sources: {s: {git: app}}\nphases: [{run: ':'}]").faults("source", "such as 模型.bin are in Git LFS");
}
