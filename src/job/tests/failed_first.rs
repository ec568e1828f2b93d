//! The items that have failed in a pull request start first at its next push.

use serde_json::json;

use super::*;
use crate::model::Shard;

/// A project whose pushes share one history.
struct Project {
    rig: Rig,
    job: String,
    cards: u32,
    pushes: u32,
}

impl Project {
    /// Each test has a name, the cards that it needs and its seconds.
    fn new(tests: &[(String, u32, u32)], cards: u32, keys: &str) -> Self {
        let job = format!(
            "repo: o/r\ndevices: {{kind: pairs, count: all}}\nphases:
  - {{name: build, env: {{NAME: build, SECONDS: '0'}}, run: improvise}}
  - name: test
    each: {}
    item_name: ${{{{ item[0] }}}}
    item_devices: ${{{{ item[1] }}}}
    estimate: ${{{{ item[2] }}}}s
    env: {{NAME: '${{{{ item[0] }}}}', SECONDS: '${{{{ item[2] }}}}'}}
    run: improvise
    {keys}",
            json!(tests)
        );
        Self { rig: Rig::new(), job, cards, pushes: 0 }
    }

    /// The tests `a` to `f`, of which `a` is the longest, on two cards.
    fn small(keys: &str) -> Self {
        let tests = Vec::from_iter(('a'..='f').zip(0..).map(|(name, place)| (name.to_string(), 1, 1000 - place)));
        Self::new(&tests, 2, keys)
    }

    async fn push(&mut self, pr: u64, broken: &[&str]) -> RunResult {
        self.prepare(pr, broken);
        self.rig.run(&self.job).await
    }

    fn prepare(&mut self, pr: u64, broken: &[&str]) {
        let failures = String::from_iter(broken.iter().map(|name| format!("; if $NAME {name} exit 1")));
        self.rig.machine = FakeMachine::new();
        self.rig.machine.give_cards("one", self.cards);
        self.rig.machine.improviser = Some(Arc::new(move |_, _| format!("sleep $SECONDS{failures}")));
        self.pushes += 1;
        self.rig.request.pr = Some(pr);
        self.rig.request.sha = format!("{:08}", self.pushes).parse().ok();
    }
}

/// The names of the first two items to start, sorted.
fn first_two(result: &RunResult) -> String {
    let mut items = Vec::from_iter(result.items().map(|(_, item)| item).filter(|item| item.attempts > 0));
    items.sort_by_key(|item| item.start as u64);
    items.truncate(2);
    items.sort_by_key(|item| &item.name);
    items.iter().map(|item| item.name.as_str()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_failure_starts_first_in_its_own_pull_request_until_it_has_passed() {
    let mut project = Project::small("");
    assert_eq!(first_two(&project.push(1, &["e"]).await), "ab");
    assert_eq!(first_two(&project.push(2, &[]).await), "ab");
    let cured = project.push(1, &[]).await;
    assert_eq!(first_two(&cured), "ae");
    assert!(project.rig.log(&cured).contains("starting first what failed when this pull request last ran it: e\n"));
    assert_eq!(first_two(&project.push(1, &[]).await), "ab");
}

#[tokio::test(start_paused = true)]
async fn a_push_that_did_not_come_to_an_item_does_not_hide_its_failure() {
    let mut project = Project::small("");
    project.push(1, &["e"]).await;
    project.push(1, &["build"]).await;
    project.prepare(1, &[]);
    assert_eq!(project.rig.run_and_cancel(&project.job, &[50]).await.status, Status::Cancelled);
    project.rig.request.items = vec!["a".into()];
    project.push(1, &[]).await;
    project.rig.request.items.clear();
    assert_eq!(first_two(&project.push(1, &[]).await), "ae");
}

#[tokio::test(start_paused = true)]
async fn an_order_that_items_may_need_is_kept_and_a_quarantined_item_can_wait() {
    for (keys, expected) in [
        ("order: listed", "ab"),
        ("order: listed\n    run_all: false", "ab"),
        ("max_parallel: 1", "ab"),
        ("max_parallel: 1\n    run_all: false", "ae"),
        ("quarantine: [e]", "ab"),
    ] {
        let mut project = Project::small(keys);
        project.push(1, &["e"]).await;
        assert_eq!(first_two(&project.push(1, &[]).await), expected, "{keys}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_shard_keeps_its_items_and_starts_with_its_own_failure() {
    let mut project = Project::small("");
    let names = |result: &RunResult| Vec::from_iter(result.items().map(|(_, item)| item.name.clone()));
    project.rig.request.shard = Some(Shard { number: 1, count: 2 });
    let before = names(&project.push(1, &[]).await);
    let last = before.last().unwrap();
    project.push(1, &[last]).await;
    project.rig.request.shard = Some(Shard { number: 2, count: 2 });
    project.push(1, &[]).await;
    project.rig.request.shard = Some(Shard { number: 1, count: 2 });
    let after = project.push(1, &[]).await;
    assert_eq!((names(&after), first_two(&after)), (before.clone(), format!("{}{last}", before[0])));
}

/// With the median test broken, on 16 cards. Gives the card time of a push that has not cured it, and the time of one
/// that has. Both are ratios to a green run with no failure before it.
async fn cost_of_a_failure(mut tests: Vec<(String, u32, u32)>) -> (f64, f64) {
    let mut project = Project::new(&tests, 16, "max_failures: 1");
    tests.sort_by_key(|(_, cards, seconds)| cards * seconds);
    let median = &tests[tests.len() / 2].0;
    let usual = project.push(1, &[]).await;
    project.push(1, &[median]).await;
    let red = project.push(1, &[median]).await;
    let green = project.push(1, &[]).await;
    assert_eq!([usual.status, red.status, green.status], [Status::Passed, Status::Failed, Status::Passed]);
    (red.device_seconds / usual.device_seconds, green.phases[1].seconds / usual.phases[1].seconds)
}

#[tokio::test(start_paused = true)]
async fn in_a_suite_of_mixed_sizes_bad_news_comes_early_and_costs_a_green_run_little() {
    for seed in 0..2 {
        let mut random = fastrand::Rng::with_seed(seed);
        let test = |number| (format!("t{number}"), [2, 2, 2, 4, 4, 8][random.usize(..6)], random.u32(20..1000));
        let (red, green) = cost_of_a_failure((0..48).map(test).collect()).await;
        assert!(red < 0.2 && green < 1.02, "seed {seed}: {red}, {green}");
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "a benchmark"]
async fn bench_suite_a3_with_one_failure_in_simulated_time() {
    let directory = std::env::var("JOBRUN_CASES").expect("this benchmark needs the recorded cases");
    let table = fs::read_to_string(format!("{directory}/suites/vllm-ascend-a3.csv")).unwrap();
    let test = |line: &str| {
        let [file, chips, seconds] = line.split(',').collect::<Vec<_>>()[..] else { panic!("{line}") };
        (file.to_owned(), chips.parse().unwrap(), seconds.parse().unwrap())
    };
    let (red, green) = cost_of_a_failure(table.lines().skip(1).map(test).collect()).await;
    println!(
        "\nThe A3 suite in simulated time: red after {:.1}% of the card time; a green run takes {green:.3}x as long",
        100.0 * red
    );
}
