//! The pages of `jobrun report` and `jobrun stats`, as headless Chromium shows them.

use crate::support::*;

const HOSTILE: &str =
    r#"</pre></script>"'><img src=x onerror=document.title='taken'><script>document.title='taken'</script>{{7*7}}"#;

const SUITE: &str = r#"import pytest
@pytest.mark.parametrize("size", range(40))
def test_add(size: int) -> None: assert size + 0 == size
def test_shape() -> None: assert [2, 3] == [2, SHAPE]
"#;

fn url_of_page(sandbox: &Sandbox) -> String {
    format!("file://{}", sandbox.path("page.html").display())
}

/// Checks the first screen of the last run's page, at both widths.
fn assert_first_screen_has(sandbox: &Sandbox, texts: &[&str]) {
    sandbox.jobrun("report -o page.html").exits(0);
    for window in [DESKTOP, PHONE] {
        let mut browser = Browser::open(sandbox, &url_of_page(sandbox), window);
        let screen = browser.first_screen();
        for text in texts {
            assert!(screen.contains(text), "no `{text}` at {window:?}: {screen}");
        }
        assert!(!screen.contains("Timeline") && !browser.scrolls_sideways(), "{window:?}: {screen}");
    }
}

/// The page's elements after its script has run.
fn browse(sandbox: &Sandbox, fragment: &str) -> String {
    let mut browser = Browser::open(sandbox, &format!("{}#{fragment}", url_of_page(sandbox)), DESKTOP);
    browser.evaluate("document.documentElement.outerHTML").as_str().unwrap().to_owned()
}

fn count_tags<const N: usize>(page: &str, tags: [&str; N]) -> [usize; N] {
    // Chromium may leave `<` as it is inside an attribute.
    let elements = regex::Regex::new(r#"="[^"]*""#).unwrap().replace_all(page, "");
    tags.map(|tag| elements.matches(tag).count())
}

#[test]
fn the_stats_page_has_charts_and_tables_and_keeps_names_as_text() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let phases = "phases: [{name: <b>t</b>, each: ['${{ host_env.H }}'], per_device: 1, retry: {attempts: 2}, run: '! mkdir tried'}]";
    sandbox.config(&rack.config().to_string()).env("H", HOSTILE).run(&rack.job("count: 2", phases)).passes();
    sandbox.jobrun("stats --since 1m --html page.html").exits(0);
    let page = browse(&sandbox, "");
    assert_eq!(count_tags(&page, ["<img", "<b>", "<script", "<table"]), [0, 0, 0, 7]);
    for part in ["<title>jobrun stats<", "1 passed", "class=\"passed\" style=\"height:100", ":1</div>", "&lt;img src=x"]
    {
        assert!(page.contains(part), "no `{part}` in {page}");
    }
    assert!(page.contains(":3</div>"), "a card that no run has held is missing: {page}");
    assert!(!Browser::open(&sandbox, &url_of_page(&sandbox), PHONE).scrolls_sideways());
}

#[test]
fn the_page_shows_the_run_searches_its_log_and_keeps_all_from_the_job_as_text() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let mut config = rack.config();
    config["runners"] = serde_json::json!({"down": {"docker": "unix:///nowhere"}, "up": {"host": true}});
    let escaped = HOSTILE.replace('<', "&lt;").replace('"', "&quot;");
    sandbox.write(
        "src/r.txt",
        format!("<testsuite><testcase name=\"{escaped}\"><failure>{escaped}</failure></testcase></testsuite>"),
    );
    sandbox.config(&config.to_string()).env("H", HOSTILE).job(&rack.job("count: 2", r#"params: {h: {env: H}}
sources: {s: {path: src}}
junit: [r.xml]
artifacts: ['*.txt']
phases:
  - {name: <b>build</b>, run: 'echo "$H" | tee -a $JOBRUN_SUMMARY; mv r.txt r.xml; touch "<img src=y>.txt"; seq 3000000; printf "\033[31mA Needle.\033[0m\n"'}
  - {name: test, each: [a, "${{ params.h }}"], per_device: 1, run: 'echo "$JOBRUN_ITEM needle. needleX"; [ "$JOBRUN_ITEM" = a ]'}"#));
    sandbox.jobrun("job.yml --branch <b>main").exits(1);
    sandbox.jobrun("rerun last --runner down,up").exits(1);
    sandbox.jobrun("report -o page.html").exits(0);
    assert!(sandbox.read("page.html").len() < 10 << 20);
    let page = browse(&sandbox, "needle.");
    assert!(page.contains("<title>job failed · ") && page.contains(">4 lines</output>"), "{}", &page[..4000]);
    assert_eq!(page.matches("<mark>").count(), 4);
    assert_eq!(count_tags(&page, ["<img", "<b>", "<script"]), [0, 0, 1]);
    for part in [
        "bar held",
        ">cards 0,1<",
        "on card 0",
        "cannot reach the engine",
        "0 passed, 1 failed",
        "<li>&lt;img src=y&gt;.txt",
        "{{7*7}}",
        " · it failed on &lt;b&gt;main, in run ",
        "a rerun of ",
    ] {
        assert!(page.contains(part), "no `{part}`");
    }
}

#[test]
fn the_failed_test_of_a_real_pytest_is_on_the_first_screen_and_what_is_excused_comes_later() {
    let sandbox = Sandbox::on_host();
    for (name, shape) in [("old", "9"), ("good", "3"), ("ops", "3"), ("sums", "3")] {
        sandbox.write(&format!("src/test_{name}.py"), SUITE.replace("SHAPE", shape));
    }
    sandbox.job(
        "sources: {s: {path: src}}\njunit: ['*.xml']\nphases:
  - {name: lint, allow_failure: true, run: 'seq 100; exit 3'}
  - name: test
    each: [test_old.py, test_good.py, test_ops.py, test_sums.py]
    quarantine: [test_old.py]
    run: /usr/bin/python3 -m pytest $JOBRUN_ITEM --junitxml $JOBRUN_ITEM.xml",
    );
    sandbox.jobrun("job.yml --branch main").passes();
    sandbox.write("src/test_ops.py", SUITE.replace("SHAPE", "4"));
    sandbox.write("src/test_sums.py", SUITE.replace("SHAPE", "5"));
    let ran = sandbox.jobrun("job.yml --branch main");
    let again = ran.exits(1).result["rerun_command"].as_str().unwrap();
    let test = "test_ops.test_shape new assert [2, 3] == [2, 4]";
    assert_first_screen_has(&sandbox, &["3 items failed", again, "test_ops.py new", "it passed on main", test]);

    let mut browser = Browser::open(&sandbox, &format!("{}#failures", url_of_page(&sandbox)), DESKTOP);
    let screen = browser.first_screen();
    assert!(screen.contains("FAILED test_ops.py::test_shape"), "{screen}");
    let headings = browser.evaluate("[...document.querySelectorAll('#failures h3')].map((one) => one.textContent)");
    let excused = ["lint allowed to fail", "test_old.py fails_on_base quarantined"];
    assert_eq!(headings, serde_json::json!(["test_ops.py new", "test_sums.py new", excused[0], excused[1]]));
    assert_eq!(browser.evaluate("document.getElementById('search').value"), "");
    assert!(browser.links("a").is_empty(), "a page that is not published has no file beside it");
}

#[test]
fn hundreds_of_failures_leave_the_page_small_and_the_first_one_in_sight() {
    let sandbox = Sandbox::on_host();
    let case = |number| format!("<testcase name='case{number}'><failure>{}</failure></testcase>", "long ".repeat(200));
    sandbox.write("cases", format!("<testsuite>{}</testsuite>", String::from_iter((0..900).map(case))));
    let job = "junit: [r.xml]\nphases:
  - name: list
    run: cp $BOX/cases r.xml; echo all=$(seq 203) >>$JOBRUN_OUTPUT
  - each: ${{ phases.list.outputs.all | split }}
    if: item | int <= 200
    max_parallel: 4
    run: seq -f \"line %g of $JOBRUN_ITEM\" 20; exit 1";
    sandbox.run(job).exits(1);
    assert_first_screen_has(&sandbox, &["200 items failed · 900 tests failed Run it again", "line 20 of 1 "]);
    let page = sandbox.read("page.html");
    assert!(page.len() < 500 << 10 && page.contains("<h3>200</h3>") && page.contains(">case899<"), "{}", page.len());
}
