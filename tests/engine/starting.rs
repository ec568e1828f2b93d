//! `init`, `schema`, `completions` and `man`.

use crate::support::*;

fn init(sandbox: &Sandbox, file: &str, line: &str) -> Ran {
    let mut command = sandbox.command(&format!("init {file} --from-docker"));
    command.arg(line);
    sandbox.spawn(command).finish()
}

#[test]
fn the_starter_runs_as_it_is_and_is_valid_with_every_comment_taken_up() {
    let sandbox = Sandbox::new();
    sandbox.jobrun("init ci/a.yml").exits(0);
    sandbox.jobrun("ci/a.yml --image test/full").passes().says("build here, in /workspace");
    sandbox.sh(r"sed -Ei '3,$s/^( *)# /\1/' ci/a.yml");
    sandbox.jobrun("init ci/a.yml").is_refused("exists");
    assert_eq!(sandbox.jobrun("ci/a.yml --dry-run --json").json()["devices"]["kind"], "cuda");
}

#[test]
fn a_job_from_a_docker_line_does_what_the_line_does() {
    let sandbox = Sandbox::new();
    sandbox.write("my data/f", "data");
    sandbox.write("app/own", "own");
    sandbox.env("DATA", sandbox.path("my data").display()).env("MODE", "fast").env("HF_TOKEN", "hunter2-secret");
    let line = r#"docker run --rm -i --name ci-$(date +%s) --log-driver none \
        -v "$(pwd)/app":/src -w /src -v "${DATA}:/in:ro" --tmpfs '/a b' --shm-size 80m -u $(id -u):$(id -g) \
        -e MODE -e 'NOTE=a: #b' -eHF_TOKEN=$HF_TOKEN --entrypoint bash test/${IMAGE:-full} \
        -c 'echo "<$(cat own /in/f) $MODE $NOTE ${#HF_TOKEN} $PWD $(df -k /dev/shm /a\ b | grep -c 81920)>"'"#;
    let mut by_hand = sandbox.program("bash".as_ref(), "-c");
    let expected = stdout_of(by_hand.arg(line));
    assert_eq!(expected, "<owndata fast a: #b 14 /src 1>");
    assert!(
        init(&sandbox, "job.yml", &line.replace('\n', "\r\n")).exits(0).stderr.contains("--log-driver is left out")
    );
    sandbox.jobrun("job.yml").passes().says(&expected);
}

#[test]
fn the_checkout_is_the_workspace_and_outer_variables_reach_the_command() {
    let sandbox = Sandbox::new();
    sandbox.write("data/f", "data");
    let line = "# CI\ndocker run -v $PWD/data:/data --mount type=bind,src=$PWD,dst=/src --gpus all -e CUDA_VISIBLE_DEVICES= \\ \n test/full \\
 bash -c \"INNER=own; echo \\\"<$MODEL \\$INNER \\$PWD>\\\"; cat /data/f job.yml\"\n";
    init(&sandbox, "job.yml", line).exits(0);
    sandbox.env("MODEL", "llama").env("PWD", sandbox.root().display());
    sandbox.jobrun("job.yml").passes().says("<llama own /src>\ndata").says("count: 0").never_says("host_env.INNER");
    assert!(init(&sandbox, "-", "docker run --gpu all i x").stderr.contains("did you mean --gpus?"));
    sandbox.jobrun("job").is_refused("did you mean `job.yml`");
    sandbox.jobrun("log").is_refused("did you mean `jobrun logs`");
}

#[test]
fn the_schema_accepts_every_bundled_job_and_not_a_misspelt_one() {
    let sandbox = Sandbox::new();
    sandbox.write("schema.json", sandbox.jobrun("schema").exits(0).stdout.clone());
    sandbox.job("phases: [{run: x, need_devices: true}]");
    let script = "import json, sys, yaml, jsonschema; s = json.load(open('schema.json')); jsonschema.Draft7Validator.check_schema(s)
print(*[jsonschema.Draft7Validator(s).is_valid(yaml.safe_load(open(f))) for f in sys.argv[1:]])";
    let verdicts =
        sandbox.sh(&format!("/usr/bin/python3 -c \"{script}\" job.yml {}/jobs/*.yml", env!("CARGO_MANIFEST_DIR")));
    assert_eq!(verdicts, "False True True True True True");
}

#[test]
fn completions_work_in_a_shell_and_the_man_pages_in_man() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "zsh"] {
        sandbox.write(shell, sandbox.jobrun(&format!("completions {shell}")).exits(0).stdout.clone());
    }
    assert_eq!(sandbox.sh("zsh -n zsh; . ./bash; COMP_WORDS=(jobrun logs --ph) COMP_CWORD=2; _jobrun jobrun --ph logs; echo $COMPREPLY"), "--phase");
    sandbox.jobrun("man pages").exits(0);
    assert!(sandbox.sh("man -l pages/jobrun.1 pages/jobrun-run.1").contains("--shell-on-failure"));
}

#[test]
fn a_release_has_all_its_parts_and_works_on_its_own() {
    let sandbox = Sandbox::new();
    let top = env!("CARGO_MANIFEST_DIR");
    sandbox.sh(&format!("strip -o stripped {}", binary()));
    let files = sandbox.sh(&format!(
        "export GZIP=-1 DPKG_DEB_COMPRESSOR_LEVEL=1
        deb=$(JOBRUN_BINARY=$PWD/stripped {top}/scripts/package out); dpkg -x $deb root; dpkg -f $deb Depends; find root"
    ));
    for part in [
        "libc6 (>=",
        "man1/jobrun.1.gz",
        "completions/jobrun",
        "_jobrun",
        "jobrun.fish",
        "system/jobrun-gc.timer",
        "system/jobrun-watch@.service",
        "jobrun/actions-runner.conf",
        "docs/reference/cards.md",
    ] {
        assert!(files.contains(part), "no {part} in {files}");
    }
    let checked = sandbox
        .sh("cd out; sha256sum -c SHA256SUMS; tar -xzf jobrun-*.tar.gz; cmp jobrun-*/jobrun ../root/usr/bin/jobrun");
    assert!(checked.contains("-linux.tar.gz: OK") && checked.contains(".deb: OK"), "{checked}");
    sandbox.config("rewrite: {'busybox:stable': test/busybox}");
    let installed = |line| sandbox.spawn(sandbox.program(&sandbox.path("root/usr/bin/jobrun"), line)).finish();
    installed("demo").passes();
    installed("check ixuca").exits(0).says("bundled jobs/ixuca.yml: ok");
}
