//! Labels and explanations for suites of the real pytest, ctest and gtest.
//!
//! Each has the tests `old`, `broken`, `flaky`, `hung` and `crashing`. The pull request adds the file `change`, which sets `$CHANGE`.

use serde_json::Value;

use crate::support::*;

const PYTEST: &str = r#"import ctypes, os, pathlib, time
change = os.environ.get("CHANGE")
def test_old() -> None: assert False
def test_broken() -> None: assert not change
def test_flaky() -> None:
    if change and not os.path.exists("tried"): pathlib.Path("tried").touch(); assert False
def test_hung() -> None: time.sleep(600 if change else 0)
def test_crashing() -> None:
    if change: ctypes.string_at(0)
"#;

const GTEST: &str = r#"#include <gtest/gtest.h>
#include <fcntl.h>
const bool change = getenv("CHANGE");
TEST(S, old) { FAIL(); }
TEST(S, broken) { EXPECT_FALSE(change); }
TEST(S, flaky) { EXPECT_FALSE(change && open("tried", O_CREAT | O_EXCL, 0600) >= 0); }
TEST(S, hung) { if (change) pause(); }
TEST(S, crashing) { if (change) raise(SIGSEGV); }
"#;

const CTEST: &str = r#"add_test(old false)
add_test(broken sh -c "[ -z \"$CHANGE\" ]")
add_test(flaky sh -c "[ -z \"$CHANGE\" ] || ! mkdir tried")
add_test(hung sh -c "[ -z \"$CHANGE\" ] || sleep 601")
add_test(crashing sh -c "[ -z \"$CHANGE\" ] || kill -SEGV $$")
"#;

/// Runs the suite on the base branch, and then with the change. `script` runs the test `$T`, and reports to `$T.xml`.
fn compare(sandbox: &Sandbox, script: &str) -> Ran {
    sandbox.job(&format!(
        "repo: o/r\nsources: {{s: {{path: src}}}}\njunit: ['*.xml']
prelude: '[ ! -e change ] || export CHANGE=1'\nphases:
  - name: t
    each: [old, broken, flaky, hung, crashing]
    retry: {{attempts: \"${{{{ 2 if item == 'flaky' else 1 }}}}\"}}
    silence: ${{{{ '6s' if item == 'hung' else '60s' }}}}
    env: {{T: '${{{{ item }}}}'}}
    run: {script}"
    ));
    assert_ne!(sandbox.jobrun("job.yml --runner host --branch main --sha 1111").code, Some(0));
    sandbox.write("src/change", "");
    let ran = sandbox.jobrun("job.yml --runner host --branch main --pr 1 --sha 2222");
    let labels = |list: &Value| {
        Vec::from_iter(list.as_array().unwrap().iter().map(|one| one["label"].to_string().replace('"', "")))
    };
    assert_eq!(labels(&ran.result["phases"][0]["items"]), ["fails_on_base", "new", "flaky", "new", "new"], "{ran}");
    assert_eq!(labels(&ran.result["tests"]["flaky"]), ["flaky"], "{ran}");
    for test in ran.result["tests"]["failures"].as_array().unwrap() {
        assert_eq!(
            test["label"],
            if test["name"].as_str().unwrap().ends_with("old") { "fails_on_base" } else { "new" }
        );
    }
    ran.says("timed_out: t [hung]: wrote nothing for its `silence` of 6s (").says("`); new: it passed on main at 1111");
    ran
}

fn last_lines_of_hung(ran: &Ran) -> String {
    ran.result["phases"][0]["items"][3]["last_lines"].to_string()
}

#[test]
fn pytest() {
    let sandbox = Sandbox::new();
    sandbox.write("src/test_it.py", PYTEST);
    let ran = compare(&sandbox, "/usr/bin/python3 -m pytest test_it.py::test_$T --junitxml=$T.xml");
    ran.says("t [crashing]: exited with 139 (SIGSEGV)").says("failed test: test_it.test_broken: ");
    assert!(last_lines_of_hung(&ran).contains("in test_hung"), "{ran}");
    assert!(ran.result["phases"][0]["items"][4]["last_lines"].to_string().contains("in test_crashing"), "{ran}");
}

#[test]
fn gtest() {
    let sandbox = Sandbox::new();
    sandbox.write("src/it.cc", GTEST);
    sandbox.sh("cd src; g++ it.cc -lgtest -lgtest_main -pthread");
    let ran = compare(&sandbox, "./a.out --gtest_filter=S.$T --gtest_output=xml:$T.xml");
    ran.says("t [crashing]: exited with 139 (SIGSEGV)").says("failed test: S.broken: ");
    assert!(last_lines_of_hung(&ran).contains("[ RUN      ] S.hung"), "{ran}");
}

#[test]
fn ctest() {
    let sandbox = Sandbox::new();
    sandbox.write("src/CTestTestfile.cmake", CTEST);
    let ran = compare(&sandbox, "ctest -R ^$T$ --output-junit $T.xml");
    ran.says("failed test: crashing").says("(SEGFAULT)").says(": sleep 601\n");
    assert!(last_lines_of_hung(&ran).contains("Start 4: hung"), "{ran}");
}
