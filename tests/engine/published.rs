//! Runs that are published to a real MinIO, and what a browser and another home make of them.

use serde_json::{Value, json};

use crate::support::*;

const JOB: &str = r#"repo: o/r
sources:
  code: {git: 'SERVER/o/r', merge_pr: "${{ pr.number if pr else '' }}"}
container: {image: IMAGE, options: '-v /usr:/usr:ro'}
devices: {kind: KIND, count: 4}
junit: [reports/*.xml]
phases:
  - name: list
    run: echo "files=$(echo tests/test_*.py)" >>"$JOBRUN_OUTPUT"
  - name: test
    each: ${{ phases.list.outputs.files | split }}
    item_devices: 1
    run: python3 -m pytest "$JOBRUN_ITEM" --junitxml "reports/$(basename "$JOBRUN_ITEM").xml"
"#;

/// The pull request breaks `total`. It prints the commits of the base branch and of the pull request.
const REPOSITORY: &str = r#"git init -qb develop git/o/r; cd git/o/r; mkdir tests
echo 'def total(numbers): return sum(numbers)' >app.py
for name in load mean scale; do
  printf 'import pytest\n@pytest.mark.parametrize("size", range(50))\ndef test_it(size): pass\n' >tests/test_$name.py
done
printf 'import app\ndef test_total():\n    assert app.total([20, 22]) == 42\n' >tests/test_sum.py
git add .; git commit -qm good; git rev-parse HEAD
git checkout -q --detach; sed -i 's/sum(numbers)/sum(numbers[1:])/' app.py; git commit -qam faster
git update-ref refs/pull/7/head HEAD; git rev-parse HEAD; git checkout -q develop"#;

fn publishing_to(url: &str) -> Value {
    json!({"to": "s3://builds/runs", "url": url})
}

#[test]
fn a_red_status_leads_to_the_failure_and_to_the_same_failure_in_another_home() {
    let agent = Sandbox::new();
    let minio = Minio::start(&agent);
    let git = GitServer::start(&agent);
    let rack = Rack::new(&agent);
    let commits = agent.sh(REPOSITORY);
    let (base, head) = commits.split_once('\n').unwrap();
    let job = JOB.replace("SERVER/", &git.url).replace("IMAGE", &agent.image_for_own_programs());
    let job = job.replace("KIND", &rack.kind);
    let mut config = rack.config();
    config["publish"] = publishing_to(&minio.open_to_everyone("runs"));

    let nightly = Sandbox::new();
    rack.share_with(&nightly);
    minio.share_with(&nightly);
    nightly.config(&config.to_string()).job(&job).jobrun(&format!("job.yml --branch develop --sha {base}")).passes();

    let actions = Actions::start(&agent);
    actions.repository().push(7, head, vec![actions_job("gpu", "queued", 40)]);
    agent.config(&config.to_string()).job(&job).env("GITHUB_TOKEN", "ghp_0123456789abcdef");
    let watched = agent.start("watch job.yml --check gpu --once").wait();
    let status = actions.repository().statuses.last().unwrap().clone();
    assert_eq!(status["description"], "failed: 1 item failed; tests/test_sum.py (new)", "{watched}");
    let link = status["target_url"].as_str().unwrap();

    let command = format!("rerun {link} --failed");
    for window in [DESKTOP, PHONE] {
        let mut browser = Browser::open(&agent, link, window);
        let screen = browser.first_screen();
        for words in ["tests/test_sum.py new", "tests.test_sum.test_total new", "assert 22 == 42", &command] {
            assert!(screen.contains(words), "no `{words}` at {window:?}: {screen}");
        }
        let output = browser.links("#failures a").remove(0);
        browser.go_to(&output);
        let log = browser.evaluate("document.body.innerText").to_string();
        assert!(log.contains("FAILED tests/test_sum.py::test_total"), "{log}");
    }

    // On this newer base, the pull request would pass.
    agent.sh("cd git/o/r; echo 'def test_total(): pass' >tests/test_sum.py; git commit -qam weaker");
    let laptop = Sandbox::new();
    rack.share_with(&laptop);
    laptop.sh("sed -i 's/for id in 0 1 2 3/for id in 0/' bin/nvidia-smi");
    laptop.jobrun(&command).is_refused("the flag --volume /usr:/usr:ro");
    let again = laptop.jobrun(&format!("{command} --trust"));
    again.ends("failed", 1, "tests/test_sum.py").says("assert 22 == 42").says("tests: 0 passed, 1 failed");
    assert_eq!(again.of_items(1, "status"), json!(["passed", "passed", "passed", "failed"]));
    assert_eq!(again.result["devices"], json!(["0"]));
}

const ITEMS: &str = "repo: o/r\nenv: {SHA: '${{ sha }}'}\ncontainer: test/full
phases: [{each: [a, b], max_parallel: 2, run: '[ $JOBRUN_ITEM = a ] || [ $SHA = aaaa ]'}]";

fn machine(minio: &Minio) -> Sandbox {
    let sandbox = Sandbox::new();
    minio.share_with(&sandbox);
    sandbox.config(&json!({"limits": {"idle": "2s"}, "publish": publishing_to("http://127.0.0.1:1/")}).to_string());
    sandbox.job(ITEMS);
    sandbox
}

#[test]
fn labels_from_a_private_bucket_cost_a_few_requests_and_its_runs_can_be_repeated() {
    let store = Sandbox::new();
    let minio = Minio::start(&store);
    let [first, second] = [(); 2].map(|()| machine(&minio));
    for _ in 0..3 {
        first.jobrun("job.yml --branch main --sha aaaa").passes();
    }
    let proxy = minio.behind_proxy(&second, |_, forward| forward());
    let reads = || proxy.requests().iter().filter(|request| request.method == "GET").count();
    let red = |sha: &str| {
        let ran = second.jobrun(&format!("job.yml --branch main --pr 1 --sha {sha}"));
        assert_eq!(ran.exits(1).of_items(0, "label")[1], "new", "{ran}");
        ran.run
    };
    // Two lists, and each run that it has not read before.
    red("bbbb");
    assert_eq!(reads(), 2 + 3);
    let run = red("cccc");
    assert_eq!(reads(), 2 + 3 + 2);

    first.jobrun("job.yml --branch main --pr 1 --sha dddd").exits(1).says("starting first");
    let laptop = Sandbox::new();
    minio.share_with(&laptop);
    let again = laptop.jobrun(&format!("rerun s3://builds/runs/{run} --failed"));
    assert_eq!(again.exits(1).of_items(0, "reused"), json!([run, null]));
}

#[test]
fn a_store_that_breaks_down_at_any_file_leaves_the_verdict_and_no_link() {
    let store = Sandbox::new();
    let minio = Minio::start(&store);
    for file in ["log.txt", "result.json", "run.json", "index.html"] {
        let sandbox = machine(&minio);
        let _proxy =
            minio.behind_proxy(
                &sandbox,
                move |request, forward| {
                    if request.path.contains(file) { Reply::new(503, "") } else { forward() }
                },
            );
        let ran = sandbox.jobrun("job.yml --branch main --sha aaaa");
        assert_eq!(ran.passes().says("the run was not published").result["link"], Value::Null);
    }
    let keys = minio.keys();
    assert!(!keys.iter().any(|key| key.contains("index")), "{keys:?}");
    assert_eq!(minio.open_uploads(), 0);
}

#[test]
fn a_job_from_elsewhere_gets_no_login_of_a_proxy_and_no_files_that_its_author_has_not_seen() {
    let site = Site::start();
    let agent = Sandbox::new();
    let server = Server::start(|request| Reply::new(200, if request.index == 0 { "public" } else { "private" }));
    agent.config(&site.config());
    let link = |job: &str| site.link(&agent.run(&format!("container: test/full\n{job}")).passes().run);
    let of_source = link(&format!("sources: {{s: {{file: '{}/f'}}}}\nphases: [{{run: cat f}}]", server.url));

    let laptop = Sandbox::new();
    let ran = laptop.jobrun(&format!("rerun {of_source}"));
    ran.ends("fault", 2, "this has changed: the source s").never_says("private");

    // The log has a login masked in any case, so the job must show it in another form.
    let proxies = json!({"proxies": {"default": {"httpProxy": "http://me:hunter2@127.0.0.1:1"}}});
    laptop.write(".docker/config.json", proxies.to_string());
    let script = "phases: [{run: 'echo \"<$(echo $http_proxy | tr a-z A-Z)>\"'}]";
    laptop.run(&format!("container: test/full\n{script}")).says("HUNTER2");
    laptop.jobrun(&format!("rerun {}", link(script))).passes().never_says("HUNTER2");
}
