//! Runs the examples of the guides. `tutorial.rs` runs the tutorial's, and `workflow.rs` the workflows.
//!
//! The images that they name cannot be had here. One with this machine's programs takes their place.

use serde_json::{Value, json};

use crate::support::*;

/// Its directory `project` is a copy of the example.
fn sandbox_with(example: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!("cp -r {}/examples/{example} project", env!("CARGO_MANIFEST_DIR")));
    sandbox
}

/// Gives the flags that run a job in that image.
fn machine_image(sandbox: &Sandbox) -> String {
    format!("--image {} --docker-options='-v /usr:/usr:ro'", sandbox.image_for_own_programs())
}

fn run_in_project(sandbox: &Sandbox, line: &str) -> Ran {
    let mut command = sandbox.command(line);
    command.current_dir(sandbox.path("project"));
    sandbox.spawn(command).finish()
}

/// A config in which four stand-in cards are of the kind `cuda`.
fn with_cuda_cards(sandbox: &Sandbox) -> Value {
    let rack = Rack::new(sandbox);
    let mut kind = rack.config()["device_kinds"][&rack.kind].take();
    kind["visible_env"] = "CUDA_VISIBLE_DEVICES".into();
    let config = json!({"device_kinds": {"cuda": kind}});
    sandbox.config(&config.to_string());
    config
}

#[test]
fn the_job_for_a_pool_takes_a_runner_with_its_label_and_all_cards_of_a_small_one() {
    let sandbox = sandbox_with("pool");
    let mut config = with_cuda_cards(&sandbox);
    let runner = |label: &str| json!({"docker": Engine::shared().address(), "pool": "gpus", "labels": [label]});
    config["runners"] = json!({"gpu-3": runner("l40"), "gpu-1": runner("h100"), "gpu-2": runner("h100")});
    sandbox.config(&config.to_string());
    let ran = run_in_project(&sandbox, "job.yml --image test/full");
    ran.passes().says("the least busy of the pool gpus").never_says("gpu-3");
    assert_eq!(ran.result["devices"], json!(["0", "1", "2", "3"]));
}

#[test]
fn pytest_gives_each_file_its_cards_and_a_port() {
    let sandbox = sandbox_with("pytest");
    with_cuda_cards(&sandbox);
    let ran = run_in_project(&sandbox, &format!("job.yml {}", machine_image(&sandbox)));
    assert_eq!(ran.passes().result["tests"]["passed"], 3, "{ran}");
}

#[test]
fn pytest_fails_only_where_one_pytest_for_the_whole_suite_would() {
    let sandbox = sandbox_with("pytest");
    with_cuda_cards(&sandbox);
    let line = format!("job.yml {}", machine_image(&sandbox));
    let run_after = |change: &str| {
        sandbox.sh(&format!("cd project/tests/1_card; {change}"));
        run_in_project(&sandbox, &line)
    };
    run_after("echo 'import pytest; pytest.importorskip(\"absent\")' >test_optional.py; touch test_empty.py")
        .passes()
        .says("tests: 3 passed, 0 failed, 1 skipped");
    for file in ["deep/test_deep.py", "../test_top.py", "other_test.py"] {
        run_after(&format!("mkdir -p deep; echo 'def test_it(): assert 0' >{file}")).ends("failed", 1, "exited with 1");
        sandbox.sh(&format!("rm project/tests/1_card/{file}"));
    }
    run_after("echo 'import absent' >test_broken.py").ends("failed", 1, "test_broken.py] exited with 2");
    run_after("echo 'import os; os._exit(5)' >test_broken.py").ends("failed", 5, "test_broken.py");
    run_after("rm test_broken.py test_single.py ../2_cards/test_pair.py").ends("failed", 1, "phase list");
    run_after("rm test_*.py").ends("failed", 1, "phase list");
}

#[test]
fn ctest_runs_each_test_once_whatever_its_name_and_fails_without_tests() {
    let sandbox = sandbox_with("ctest");
    with_cuda_cards(&sandbox);
    let line = format!("job.yml {}", machine_image(&sandbox));
    let ran = run_in_project(&sandbox, &line);
    ran.passes().says("tests: 2 passed, 0 failed").says("cards: 2\n");
    assert_eq!(ran.result["phases"][0]["devices"], json!([]));

    let more = r#"add_test(NAME "Gemm/Sizes.c++ (f16)" COMMAND count_cards 3)
add_test(NAME a.d COMMAND count_cards 1)
add_test(NAME off COMMAND count_cards 3)
set_tests_properties(off PROPERTIES DISABLED ON)
"#;
    sandbox.write("project/CMakeLists.txt", sandbox.read("project/CMakeLists.txt") + more);
    run_in_project(&sandbox, &line).ends("failed", 8, "Gemm/Sizes.c++ (f16)").says("tests: 3 passed, 1 failed");
    run_in_project(&sandbox, "rerun last --failed").exits(8).says("tests: 0 passed, 1 failed");

    sandbox.sh("sed -i '/^add_test/d; /^set_tests/d' project/CMakeLists.txt");
    run_in_project(&sandbox, &line).ends("failed", 1, "phase test");
}

#[test]
fn a_pull_request_gets_its_labels_from_the_same_jobs_run_of_main() {
    let sandbox = sandbox_with("pull-requests");
    let mut config = with_cuda_cards(&sandbox);
    config["rewrite"] = json!({"https://github.com/": format!("file://{}/", sandbox.path("git").display())});
    sandbox.config(&config.to_string());
    let commits = sandbox.sh(
        "git init -qb main git/example/app.git; cd git/example/app.git; mkdir tests slow_tests
        echo 'def test_a(): pass' | tee tests/test_a.py >slow_tests/test_slow.py; git add .; git commit -qm good; git rev-parse HEAD
        git checkout -q --detach; echo 'def test_a(): assert 0' >tests/test_a.py; git commit -qam change
        git update-ref refs/pull/1234/head HEAD; git rev-parse HEAD; git checkout -q main
        echo 'def test_b(): assert 0' >tests/test_b.py; git add .; git commit -qm broken; git rev-parse HEAD",
    );
    let [good, head, broken] = commits.lines().collect::<Vec<_>>()[..] else { panic!("{commits}") };
    let github = GitHub::start(&sandbox);
    github.set("/pull/head/sha", head).set("/pull/base/ref", "main");
    let image = machine_image(&sandbox);
    let run = |flags: &str| run_in_project(&sandbox, &format!("job.yml {flags} {image}"));
    run(&format!("--branch main --sha {good}")).passes().says("slow_tests/test_slow.py .");
    run(&format!("--branch main --sha {broken}")).exits(1);

    let ran = run("--pr 1234");
    let failures = &ran.exits(1).result["tests"]["failures"];
    assert_eq!([&failures[0]["label"], &failures[1]["label"]], ["new", "fails_on_base"], "{ran}");
    assert_eq!(run("--pr 1234 -e PYTEST_ADDOPTS=--collect-only").passes().result["phases"][1]["status"], "skipped");
}

#[test]
fn the_virtualenv_is_active_in_the_next_phase() {
    let sandbox = sandbox_with("virtualenv");
    run_in_project(&sandbox, &format!("job.yml {}", machine_image(&sandbox))).passes().says("1 passed");
}

#[test]
fn the_conda_environment_is_active_in_the_test() {
    let sandbox = sandbox_with("conda");
    sandbox.write("project/environment.yml", "channels: [nodefaults]\ndependencies: []\n");
    let conda = sandbox.sh("dirname $(dirname $(command -v conda))");
    sandbox.write("project/job.yml", sandbox.read("project/job.yml").replace("/opt/conda", &conda));
    // The test engine cannot see where conda is installed.
    let packages = sandbox.path("packages");
    let line = format!("job.yml --runner host -e CONDA_OFFLINE=1 -e CONDA_PKGS_DIRS={}", packages.display());
    run_in_project(&sandbox, &line).passes().says("1 passed");
}

#[test]
fn ccache_has_a_hit_in_the_second_run() {
    let sandbox = sandbox_with("ccache");
    let line = format!("job.yml --repo test/ccache {}", machine_image(&sandbox));
    let has_hit = |ran: &Ran| regex::Regex::new(r"(?m)^ +Hits: +1 /").unwrap().is_match(&ran.stdout);
    for is_second in [false, true] {
        let ran = run_in_project(&sandbox, &line);
        assert_eq!(has_hit(ran.passes().says("hello from C")), is_second, "{ran}");
    }
}

#[test]
fn a_private_repository_and_its_large_files_come_with_either_login_and_the_job_never_sees_it() {
    let sandbox = sandbox_with("private-sources");
    sandbox.sh("git init -qb main git/example/models.git; cd git/example/models.git; git lfs install --local
        git lfs track '*.bin'; echo weights >model.bin; sha256sum model.bin >weights.sha256; git add .; git commit -qm 1");
    let server = private_git_server(&sandbox, "x-access-token:YOUR_TOKEN");
    let with_login = server.url.replace("://", "://x-access-token:YOUR_TOKEN@");
    sandbox.write("project/search.yml", "extends: job.yml\nprelude: if grep -r YOUR_TOKEN .; then exit 9; fi");
    let run = |home: &str| {
        sandbox.env("JOBRUN_HOME", sandbox.path(home).display());
        run_in_project(&sandbox, "search.yml --image test/full")
    };

    let config = sandbox.read("project/config.yml");
    sandbox.config(&config.replace("https://x-access-token:YOUR_TOKEN@github.com", &with_login));
    run("first").passes().says("model.bin: OK").never_says("YOUR_TOKEN");

    sandbox.config(&format!("rewrite: {{'https://github.com': '{}'}}", server.url));
    run("second").faults("source", "the server wants a login");
    sandbox.write(".git-credentials", with_login);
    sandbox.write(".gitconfig", "[credential]\nhelper = store\n");
    run("second").passes().says("model.bin: OK");
}

#[test]
fn the_test_job_gets_what_the_build_job_has_stored_and_a_commit_is_built_once() {
    let sandbox = sandbox_with("build-and-test");
    let _minio = Minio::start(&sandbox);
    with_cuda_cards(&sandbox);
    sandbox.write("project/run-tests", "#!/bin/sh\necho \"<tested on $JOBRUN_DEVICES>\"\n");
    sandbox.write("project/Makefile", "dist:\n\tinstall -D run-tests dist/run-tests\n");
    let flags = format!("--sha 4f2a9c1 {}", machine_image(&sandbox));
    run_in_project(&sandbox, &format!("build.yml {flags}")).passes();
    // The other examples' jobs are in the same queue, so it may get any card.
    let tested = run_in_project(&sandbox, &format!("test.yml {flags}"));
    tested.passes().says(&format!("<tested on {}>", tested.result["devices"][0].as_str().unwrap()));
    run_in_project(&sandbox, &format!("build.yml {flags}")).ends("skipped", 0, "exists");
}

#[test]
fn the_watch_with_the_examples_settings_tests_a_stuck_pull_request() {
    let sandbox = sandbox_with("fallback");
    let mut config = with_cuda_cards(&sandbox);
    config["rewrite"] = json!({"https://github.com/": format!("file://{}/", sandbox.path("git").display())});
    sandbox.config(&config.to_string());
    let head = sandbox.sh(
        r"git init -qb develop git/example/app.git; cd git/example/app.git; git commit -qm base --allow-empty
        git checkout -q --detach; printf 'all:\ntest:\n\t@echo tested\n' >Makefile; git add .; git commit -qm change
        git update-ref refs/pull/1/head HEAD; git rev-parse HEAD; git checkout -q develop",
    );
    let actions = Actions::start(&sandbox);
    actions.repository().push(1, &head, vec![actions_job("gpu-tests", "queued", 40)]);
    let settings = sandbox.read("project/watch-gpu.env").replace("/etc/jobrun/", "");
    for (name, value) in settings.lines().filter_map(|line| line.split_once('=')) {
        sandbox.env(name, value);
    }
    let (_, arguments) = settings.split_once("JOBRUN_WATCH=").unwrap();
    let line = format!("watch {arguments} --once -- {}", machine_image(&sandbox));
    run_in_project(&sandbox, &line).exits(0).says("tested\n");
    assert_eq!(actions.states_of(&head), ["pending", "success"]);
}

#[test]
fn the_agents_hook_passes_on_a_good_machine_and_fails_on_a_broken_one() {
    let sandbox = sandbox_with("machine");
    let engine = Engine::private(&sandbox);
    sandbox.sh(&format!("mkdir -p bin; ln -s {} bin/jobrun", binary()));
    let hook = || sandbox.spawn(sandbox.program(&sandbox.path("project/job-started.sh"), "")).wait();
    sandbox.env("DOCKER_HOST", engine.address());
    hook().exits(0).says("engine");
    engine.kill();
    hook().exits(125);
}

/// Only a privileged job can use listed cards that have no device node.
mod privileged {
    use super::*;

    #[test]
    fn each_vendors_example_has_cards_only_in_its_test() {
        let sandbox = sandbox_with("vendors");
        for tool in ["nvidia-smi", "npu-smi", "ixsmi"] {
            sandbox.write(&format!("image/opt/tools/{tool}"), format!("#!/bin/sh\necho '<{tool}>'\n"));
        }
        sandbox.sh("chmod +x image/opt/tools/*");
        let cards = "{cuda: [20, 21], ascend: [20, 21], corex: [20, 21]}";
        sandbox.config(&format!("runners: {{a: {{docker: '', options: --privileged, devices: {cards}}}}}"));
        let flags = format!("-e PATH=/opt/tools:/usr/bin {}", machine_image(&sandbox));
        for (vendor, tool) in [("nvidia", "nvidia-smi"), ("ascend", "npu-smi"), ("iluvatar", "ixsmi")] {
            let ran = run_in_project(&sandbox, &format!("{vendor}.yml {flags}"));
            ran.passes()
                .says("building, with the cards []")
                .says(&format!("<{tool}>\ntesting, with the cards [20,21]"));
        }
    }
}
