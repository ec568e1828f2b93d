//! What the history says about a failure, and what `quarantine` makes of that.

use super::*;

const JOB: &str = "repo: o/r
phases:
  - name: test
    each: [a, b, c]
    retry: {attempts: 2}
    quarantine: ${{ history.flaky }}
    run: improvise";

struct Project(Rig);

impl Project {
    /// The item `bad` fails, and `shaky` fails at its first try. Without a pull request, the commit is on `main`.
    async fn run(&mut self, pr: Option<u64>, sha: &str, bad: &str, shaky: &str) -> RunResult {
        let script = format!("if $JOBRUN_ITEM {bad} exit 1; if $JOBRUN_ITEM {shaky} if $TRY 1 exit 1");
        self.0.machine = FakeMachine::new();
        self.0.machine.improviser = Some(Arc::new(move |_, _| script.clone()));
        self.0.request = Request { pr, sha: sha.parse().ok(), branch: Some("main".into()), ..self.0.request.clone() };
        self.0.run(JOB).await
    }
}

/// Each item's label, and then the exit code.
fn labels(result: &RunResult) -> String {
    let labels = result.items().map(|(_, item)| item.finding.label.map_or("-".into(), |label| label.to_string()));
    format!("{} {}", Vec::from_iter(labels).join(" "), result.exit_code)
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_compared_with_the_latest_run_of_the_base_branch() {
    let mut project = Project(Rig::new());
    assert_eq!(labels(&project.run(Some(1), "aaaa", "a", "-").await), "- - - 1");
    let broken = project.run(None, "1111", "a", "-").await;
    let result = project.run(Some(1), "bbbb", "a", "-").await;
    assert_eq!(labels(&result), "fails_on_base - - 1");
    let line =
        format!("failed: test [a]: exited with 1; fails_on_base: it failed on main at 1111, in run {}\n", broken.run);
    assert!(project.0.log(&result).contains(&line), "{}", project.0.log(&result));
    assert_eq!(labels(&project.run(Some(1), "cccc", "b", "-").await), "- new - 1");

    project.run(None, "2222", "-", "-").await;
    assert_eq!(labels(&project.run(Some(1), "dddd", "a", "-").await), "new - - 1");
}

#[tokio::test(start_paused = true)]
async fn a_flake_on_a_branch_is_known_to_all_and_can_be_quarantined() {
    let mut project = Project(Rig::new());
    assert_eq!(labels(&project.run(None, "1111", "-", "c").await), "- - flaky 0");
    // It fails in one run and passes in the next.
    assert_eq!(labels(&project.run(None, "2222", "a", "-").await), "new - - 1");
    project.run(None, "2222", "-", "-").await;

    let result = project.run(Some(1), "aaaa", "a", "-").await;
    assert_eq!(labels(&result), "flaky - - 0");
    assert_eq!(Vec::from_iter(result.items().map(|(_, item)| item.quarantined)), [true, false, true]);
    assert_eq!(result.phases[0].items[0].status, Status::Failed);
    assert_eq!(labels(&project.run(Some(1), "bbbb", "b", "-").await), "- new - 1");
}

#[tokio::test(start_paused = true)]
async fn a_flake_in_a_pull_request_counts_only_for_that_commit_and_is_never_quarantined() {
    let mut project = Project(Rig::new());
    project.run(None, "1111", "-", "-").await;
    project.run(Some(1), "aaaa", "-", "a").await;
    assert_eq!(labels(&project.run(Some(1), "aaaa", "a", "-").await), "flaky - - 1");
    assert_eq!(labels(&project.run(Some(1), "bbbb", "a", "-").await), "new - - 1");
    assert_eq!(labels(&project.run(Some(2), "aaaa", "a", "-").await), "new - - 1");
    // A pull request may have the branch's own commit as its head.
    project.run(Some(3), "1111", "b", "-").await;
    assert_eq!(labels(&project.run(None, "2222", "b", "-").await), "- new - 1");
}

#[tokio::test(start_paused = true)]
async fn a_history_that_is_built_again_gives_the_same_labels_and_a_broken_one_gives_none() {
    let mut project = Project(Rig::new());
    project.run(None, "1111", "a", "-").await;
    let file = project.0.home().history_file();
    fs::remove_file(&file).unwrap();
    let rebuilt = project.run(Some(1), "aaaa", "a", "-").await;
    assert_eq!((labels(&rebuilt).as_str(), rebuilt.warnings.len()), ("fails_on_base - - 1", 0));

    fs::write(&file, "not a database ".repeat(500)).unwrap();
    let result = project.run(Some(1), "bbbb", "a", "-").await;
    assert_eq!(labels(&result), "- - - 1");
    assert!(result.warnings[0].contains("if you delete it, jobrun builds it again"), "{:?}", result.warnings);
    assert_eq!(project.run(None, "2222", "-", "-").await.status, Status::Passed);
}

#[tokio::test(start_paused = true)]
async fn two_items_of_one_name_with_different_ends_are_no_flake() {
    let job = "phases: [{each: [a, b], item_name: same, run: if $JOBRUN_ITEM b exit 1}]";
    assert_eq!(labels(&Rig::new().run(job).await), "- - 1");
}
