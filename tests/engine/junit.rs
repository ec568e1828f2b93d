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
