//! No expression can use up jobrun's memory or time.

use crate::support::*;

const HUGE_LIST: &str = "([[1] * 10**6] * 10**6)";

fn dry_run(key: &str, expression: &str) -> Ran {
    let sandbox = Sandbox::on_host();
    sandbox.through("prlimit --data=1000000000 --core=0");
    let value = serde_json::json!(format!("${{{{ {expression} }}}}"));
    sandbox.job(&format!("phases: [{{run: 'true', {key}: {value}}}]")).jobrun("job.yml --dry-run")
}

#[test]
fn one_that_needs_too_much_memory_is_refused() {
    let texts = "(['x' * 10**6] * 10**6)";
    dry_run("workdir", &format!("{texts} | join")).is_refused("limit of 128 MiB of memory");
    for expression in [
        "[1] | tojson(indent=10**10)".into(),
        format!("[{texts}] | map('tojson') | first"),
        // minijinja works this out as it reads the expression.
        format!("([['{}'] * 10**6] * 10**6) ~ ''", "x".repeat(3000)),
    ] {
        // A slow machine reaches the limit of time first.
        dry_run("workdir", &expression).is_refused("than the limit of");
    }
}

#[test]
fn one_that_never_ends_is_refused() {
    dry_run("workdir", &format!("[{HUGE_LIST}] == [{HUGE_LIST}]")).is_refused("limit of 10s");
}

#[test]
fn a_list_that_is_made_only_as_it_is_read_counts_in_full() {
    for expression in [&format!("[{HUGE_LIST}]"), "['x' * 10**6] * 10**4", "[{'a': ['x' * 10**6] * 10**4}]"] {
        dry_run("each", expression).is_refused("limit of 32 MiB");
    }
}

#[test]
fn a_list_that_would_take_hours_to_evaluate_ends_at_the_timeout() {
    let slow = "${{ ([[item] * 1000] * 1000) == ([[item] * 1000] * 1000) }}";
    let job =
        format!("timeout: 2s\nphases: [{{each: '${{{{ range(10000) | list }}}}', env: {{X: '{slow}'}}, run: ':'}}]");
    Sandbox::on_host().run(&job).exits(124);
}
