//! JUnit reports, written by the real pytest, ctest and gtest.

use serde_json::json;

use crate::support::*;

const PYTEST: &str = r#"
import os, pytest
def test_fine(): pass
@pytest.mark.parametrize("text", ["<a & b>"])
def test_wrong(text): assert text == os.environ["KEY"]
@pytest.fixture
def broken(): raise OSError("no card")
def test_setup(broken): pass
@pytest.mark.skip
def test_skipped(): pass
@pytest.mark.xfail
def test_known(): assert 0
"#;

const GTEST: &str = r#"#include <gtest/gtest.h>
TEST(Sum, Fine) {}
TEST(Sum, Wrong) { EXPECT_EQ(1, 2); EXPECT_EQ(3, 4); }
TEST(Sum, Skipped) { GTEST_SKIP(); }
TEST(Sum, DISABLED_Off) {}
"#;

const CTEST: &str = r#"
add_test(fine true)
add_test(wrong sh -c "printf 'first \\033[31m\\377\\nits last words\\n'; false")
add_test(missing /nowhere)
add_test(off true)
set_tests_properties(off PROPERTIES DISABLED ON)
"#;

#[test]
fn three_tools_reports_become_counts_and_a_list_of_failures() {
    let sandbox = Sandbox::new();
    sandbox.write("src/test_it.py", PYTEST);
    sandbox.write("src/it.cc", GTEST);
    sandbox.write("src/out/stale.xml", "<testsuite><testcase name='old'><failure/></testcase></testsuite>");
    sandbox.write("src/CTestTestfile.cmake", CTEST);
    sandbox.env("KEY", "s3cret&<").job(
        "sources: {s: {path: src}}\nsecrets: [KEY]\njunit: [out/*.xml, none.xml]\nphases:
  - run: |
      echo '<testsuite><testcase' >out/cut.xml; g++ it.cc -lgtest -lgtest_main -pthread
      /usr/bin/python3 -m pytest -q --junitxml=out/pytest.xml || ./a.out --gtest_output=xml:out/gtest.xml || ctest --output-junit out/ctest.xml",
    );
    let ran = sandbox.jobrun("job.yml --runner host");
    ran.ends("failed", 8, "")
        .says("tests: 3 passed, 5 failed, 5 skipped")
        .says("out/cut.xml is left out")
        .says("junit: nothing matches none.xml");
    ran.says("failed test: wrong: its last words")
        .says("failed test: missing: Unable to find")
        .says("failed test: Sum.Wrong: it.cc:3 Expected equality");
    ran.says("failed test: test_it.test_wrong[<a & b>]: AssertionError: assert '<a & b>' == '***'")
        .says("test_it.test_setup: failed on setup with \"OSError: no card\"");
    assert_eq!((&ran.result["tests"]["failed"], &ran.result["artifacts"]), (&json!(5), &json!([])));
    assert!(!ran.result.to_string().contains("s3cret"));
}

const REPEATED_PYTEST: &str = r#"
import pytest, unittest
tries = []
def test_good(): pass
def test_bad(): assert 0
def test_flaky(): tries.append(1); assert len(tries) > 1
@pytest.fixture
def bad_teardown(): yield; raise OSError("busy")
def test_only_teardown(bad_teardown): pass
def test_bad_twice(bad_teardown): assert 0
class Parts(unittest.TestCase):
    def test_subtests(self):
        for number in range(4):
            with self.subTest(number): self.assertLess(number, 2)
"#;

const REPEATED_CTEST: &str = r#"
add_test(flaky sh -c "! mkdir tried")
add_test(setup false)
add_test(after_setup true)
add_test(needs_file true)
add_test(skips sh -c "exit 77")
set_tests_properties(setup PROPERTIES FIXTURES_SETUP server)
set_tests_properties(after_setup PROPERTIES FIXTURES_REQUIRED server)
set_tests_properties(needs_file PROPERTIES REQUIRED_FILES /nowhere)
set_tests_properties(skips PROPERTIES SKIP_RETURN_CODE 77)
"#;

fn run_tool(name: &str, content: &str, command: &str) -> Ran {
    let sandbox = Sandbox::on_host();
    sandbox.write(&format!("src/{name}"), content);
    sandbox.run(&format!("sources: {{s: {{path: src}}}}\njunit: [r.xml]\nphases: [{{run: '{command}'}}]"))
}

#[test]
fn pytests_reruns_teardowns_and_subtests_add_no_test() {
    let ran = run_tool("test_it.py", REPEATED_PYTEST, "/usr/bin/python3 -m pytest --reruns 2 --junitxml r.xml");
    ran.says("collected 6 items").says("tests: 2 passed, 4 failed, 0 skipped").says("test_bad_twice: assert 0");
}

#[test]
fn repeated_tests_count_as_ctest_and_gtest_count_them() {
    let ran = run_tool("CTestTestfile.cmake", REPEATED_CTEST, "ctest --repeat until-pass:3 --output-junit r.xml");
    ran.says("3 tests failed out of 5").says("tests: 1 passed, 3 failed, 1 skipped");
    let command = "g++ it.cc -lgtest -lgtest_main -pthread; ./a.out --gtest_repeat=3 --gtest_output=xml:r.xml";
    run_tool("it.cc", GTEST, command).says("tests: 1 passed, 1 failed, 2 skipped");
}

#[test]
fn a_retry_in_a_container_finds_the_flaky_test() {
    let job = r#"container: test/busybox
junit: [r.xml]
phases:
  - retry: {attempts: 2}
    run: |
      if mkdir tried; then child=failure; else child=nothing; fi
      echo "<testsuite><testcase name='t'><$child/></testcase></testsuite>" >r.xml; [ $child = nothing ]
  - run: rm r.xml"#;
    Sandbox::new().run(job).passes().says("tests: 1 passed, 0 failed").says("flaky test: t");
}
