//! The pages of `jobrun report` and `jobrun stats`, as headless Chromium shows them.

use crate::support::*;

const HOSTILE: &str =
    r#"</pre></script>"'><img src=x onerror=document.title='taken'><script>document.title='taken'</script>{{7*7}}"#;

/// The page's elements after its script has run.
fn browse(sandbox: &Sandbox, fragment: &str) -> String {
    let line = format!(
        "--headless --no-sandbox --disable-gpu --dump-dom file://{}#{fragment}",
        sandbox.path("page.html").display()
    );
    stdout_of(&mut sandbox.program("chromium".as_ref(), &line))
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
        "bar busy",
        ">card 1<",
        "on card 0",
        "cannot reach the engine",
        "0 passed, 1 failed",
        "<li>&lt;img src=y&gt;.txt",
        "{{7*7}}",
        "<div>fails_on_base: it failed on &lt;b&gt;main, in run ",
        "a rerun of ",
    ] {
        assert!(page.contains(part), "no `{part}`");
    }
}
