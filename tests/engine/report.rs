//! `jobrun report`, as headless Chromium shows it.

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

#[test]
fn the_page_shows_the_run_searches_its_log_and_keeps_all_from_the_job_as_text() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let mut config = rack.config();
    config["runners"] = serde_json::json!({"down": {"docker": "unix:///nowhere"}, "up": {"docker": ""}});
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
    sandbox.jobrun("job.yml").exits(1);
    sandbox.jobrun("report -o page.html").exits(0);
    assert!(sandbox.read("page.html").len() < 10 << 20);
    let page = browse(&sandbox, "needle.");
    assert!(page.contains("<title>job failed · ") && page.contains(">4 lines</output>"), "{}", &page[..4000]);
    assert_eq!(page.matches("<mark>").count(), 4);
    // Chromium may leave `<` as it is inside an attribute.
    let elements = regex::Regex::new(r#"="[^"]*""#).unwrap().replace_all(&page, "");
    assert_eq!(["<img", "<b>", "<script"].map(|tag| elements.matches(tag).count()), [0, 0, 1]);
    for part in [
        "bar held",
        "bar busy",
        ">card 1<",
        "on card 0",
        "cannot reach the engine",
        "0 passed, 1 failed",
        "<li>&lt;img src=y&gt;.txt",
        "{{7*7}}",
    ] {
        assert!(page.contains(part), "no `{part}`");
    }
}
