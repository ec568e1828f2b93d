//! The bundled `ixuca` job, unedited, on a miniature Paddle.

use serde_json::json;

use crate::support::*;

const TOKEN: &str = "ghp_0123456789abcdef";

/// Paddle with the pull request merged on `test` and two base branches that have moved on since,
/// and the back end with a companion pull request that merges (7) and one that does not (8).
const REPOSITORIES: &str = r#"
commit() { echo "$2" >"$1"; git add .; git commit -qm "$1: $2"; }
mkdir -p git/PaddlePaddle; cd git/PaddlePaddle
git init -qb develop Paddle.git; (cd Paddle.git; commit kernel old)
git clone -q Paddle.git ../../Paddle
(cd ../../Paddle; git config user.name CI; git config user.email ci@example.com; git checkout -qb test; commit kernel mended)
(cd ../..; tar -c Paddle | zstd -qT0 >Paddle.tar.gz)
(cd Paddle.git; git checkout -qb release; commit kernel conflicting; git checkout -q develop; commit upstream newer)

git init -qb develop Paddle-iluvatar.git; cd Paddle-iluvatar.git
mkdir tests Paddle; touch Paddle/placeholder
commit build_paddle.sh 'set -e; [ ! -e Paddle/placeholder ]; [ -z "$JOBRUN_DEVICES" ]; patchelf
mkdir -p Paddle/build/python/dist
echo $(cat Paddle/kernel Paddle/upstream companion 2>/dev/null) >Paddle/build/python/dist/paddlepaddle_iluvatar-1.whl
exit ${BUILD_EXIT:-0}'
commit tests/run_test.sh 'env; grep -E "CapEff|NSpid" /proc/self/status; df -k /dev/shm; ls -d /data /usr/src /root/.ccache
echo "<installed $(cat /installed)> <proxy $(git config http.proxy)>"; exit ${TEST_EXIT:-0}'
git checkout -qb seven; commit companion merged; git update-ref refs/pull/7/head HEAD
git checkout -qb eight develop; commit notes theirs; git update-ref refs/pull/8/head HEAD
git checkout -q develop; commit notes ours

cd ../../..; mkdir -p image/bin image/usr/local/corex/bin
echo '[ "$*" = "install -y patchelf" ] && echo true >/usr/local/corex/bin/patchelf && chmod +x /usr/local/corex/bin/*' >image/bin/apt-get
echo 'case $2 in *.whl) cp "$2" /installed ;; *) echo "pip $*" ;; esac' >image/bin/pip
chmod +x image/bin/*
"#;

struct Paddle {
    sandbox: Sandbox,
    github: GitHub,
    store: Server,
    _git: GitServer,
}

impl Paddle {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        sandbox.sh(REPOSITORIES);
        let git = GitServer::start(&sandbox);
        let github = GitHub::start(&sandbox);
        let tarball = std::fs::read(sandbox.path("Paddle.tar.gz")).unwrap();
        let store = Server::start(move |request| {
            // The job that uploads the tarball is slower than jobrun.
            let is_there = request.index > 0 && request.path == format!("/PR/Paddle/1234/{HEAD_SHA}/Paddle.tar.gz");
            if is_there { Reply::new(200, &*tarball) } else { Reply::new(404, "") }
        });
        let rewrite = json!({
            "https://github.com/": git.url,
            "https://paddle-github-action.bj.bcebos.com": store.url,
            "ccr-2vdh3abv-pub.cnc.bj.baidubce.com/device/paddle-ixuca:3.3.0": import_image(&sandbox, "full", &[]),
        });
        let runners = json!({"box": {"docker": "", "devices": {"corex": [0, 1]}}});
        sandbox.config(&json!({"rewrite": rewrite, "runners": runners}).to_string()).env("GITHUB_TOKEN", TOKEN);
        Self { sandbox, github, store, _git: git }
    }

    fn run(&self, flags: &str) -> Ran {
        // Runs for one pull request of one repository would cancel each other.
        self.sandbox.jobrun(&format!("ixuca --pr 1234 --repo fork{}/Paddle {flags}", unique_seconds()))
    }
}

#[test]
fn it_passes_with_a_hostile_title_and_without_the_token() {
    let paddle = Paddle::new();
    let hostile = format!(
        "x$(touch {0}) `touch {0}` '\"; touch {0}\n::error::${{{{ 7 * 7 }}}}",
        paddle.sandbox.path("ran").display()
    );
    paddle.github.set("/pull/title", &*hostile).set("/pull/body", &*hostile).set("/pull/head/ref", &*hostile);
    let ran = paddle.run("-p git_proxy=http://127.0.0.1:1");
    ran.passes().says("<installed mended newer> <proxy http://127.0.0.1:1>").says("pip install parameterized pyyaml");
    for variable in
        ["PR_ID=1234", &format!("COMMIT_ID={HEAD_SHA}"), "BRANCH=develop", "CI_name=ixuca", "FLAG_SKIP_FLOAT64=1"]
    {
        ran.says(&format!("\n{variable}\n"));
    }
    ran.says("\nCUDA_VISIBLE_DEVICES=0,1\n")
        .says("\nLD_LIBRARY_PATH=/usr/local/corex/lib:/usr/local/corex/lib64\n")
        .says("\nPATH=/usr/local/corex/bin:")
        .says("PWD=/paddle/tests");
    ran.says(" 134217728 ").never_says("CapEff:\t00000000a80425fb");
    // A token that was there would have been masked.
    ran.never_says("TOKEN").never_says("***").never_says("\n::error");
    assert!(!paddle.sandbox.path("ran").exists());
}

#[test]
fn the_watch_runs_it_for_a_stuck_pull_request() {
    let paddle = Paddle::new();
    let actions = Actions::start(&paddle.sandbox);
    actions.repository().push(1234, HEAD_SHA, vec![actions_job("IXUCA / Build and Test", "queued", 45)]);
    let watch = format!("watch ixuca --check 'IXUCA*' --repo fork{}/Paddle --once", unique_seconds());
    paddle.sandbox.jobrun(&watch).passes().says("<installed mended newer>");
    paddle.sandbox.jobrun(&watch).exits(0).never_says("<installed");
    assert_eq!(actions.states_of(HEAD_SHA), ["pending", "success"]);
    assert_eq!(actions.repository().statuses[1]["context"], "jobrun/ixuca");
}

#[test]
fn a_failure_keeps_paddles_exit_code_and_a_failed_build_is_not_tested() {
    let paddle = Paddle::new();
    let ran = paddle.run("-e TEST_EXIT=8");
    ran.ends("failed", 8, "phase test exited with 8").says("<proxy >");
    paddle.run("-e BUILD_EXIT=7").ends("failed", 7, "phase build").never_says("<installed");
}

#[test]
fn a_companion_pull_request_is_merged_or_its_conflict_named() {
    let paddle = Paddle::new();
    paddle.github.set("/pull/body", "Needs\r\n[Paddle-iluvatar PR] 8");
    paddle.sandbox.jobrun("ixuca --pr 1234").ends("failed", 1, "pull request #8 has a merge conflict in notes");
    paddle.github.set("/pull/body", "[Paddle-iluvatar PR]7, not [Paddle-iluvatar PR] 8");
    let ran = paddle.run("");
    ran.passes().says("<installed mended newer merged>");
}

#[test]
fn it_rebases_onto_the_real_base_and_warns_when_that_fails() {
    let paddle = Paddle::new();
    paddle.github.set("/pull/base/ref", "release");
    let ran = paddle.run("");
    ran.passes().says("<installed mended>").says("summary: Warning: the rebase onto release failed");
}

#[test]
fn the_listed_people_can_skip_it_and_strangers_cannot() {
    let paddle = Paddle::new();
    let act = |list: &str, login: &str| {
        let user = json!({"login": login});
        let item = json!({
            "user": user, "state": "APPROVED", "commit_id": HEAD_SHA, "body": "/skip-ci ixuca",
            "event": "labeled", "actor": user, "label": {"name": "skip-ci: all"},
        });
        paddle.github.set("/pull/labels", json!([{"name": "skip-ci: all"}])).set(list, json!([item]));
    };
    for (list, login, reason) in [
        ("/reviews", "yongqiangma", "approved by yongqiangma"),
        ("/events", "SigureMo", "SigureMo set the label `skip-ci: all`"),
        ("/comments", "luotao1", "luotao1 commented `/skip-ci ixuca`"),
    ] {
        act(list, login);
        paddle.sandbox.jobrun("ixuca --pr 1234").ends("skipped", 0, reason);
        act(list, "stranger");
    }
    assert_eq!(paddle.store.requests().len(), 0);
    let ran = paddle.run("");
    ran.passes();
}

#[test]
fn a_title_that_a_job_uses_stays_text_everywhere() {
    let sandbox = Sandbox::new();
    let title = "x$(touch /tmp/ran) `touch /tmp/ran` --privileged '\";\n${{ 7 * 7 }} \\";
    let github = GitHub::start(&sandbox);
    github.set("/pull/title", title);
    sandbox.job(
        "repo: o/r\ncontainer:\n  image: test/full\n  options: -e OPTION=${{ pr.title }}\nenv: {TITLE: '${{ pr.title }}'}\n\
         phases: [{run: 'printf \"<%s>\" \"$TITLE\" \"$OPTION\"; [ ! -e /tmp/ran ]'}]",
    );
    sandbox.jobrun("job.yml --pr 1234").passes().says(&format!("<{title}><{title}>"));
}
