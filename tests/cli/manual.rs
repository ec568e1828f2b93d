//! The examples in the README and the manual that need no engine. Their command lines are checked in `src/cli`.

use std::{fs, path::Path};

use regex::Regex;
use walkdir::WalkDir;

use crate::support::*;

#[test]
fn every_job_and_config_passes_check() {
    let sandbox = Sandbox::without_engine();
    let mut checked = 0;
    sandbox.write("common.yml", "description: a base");
    sandbox.write("images/gpu/Dockerfile", "FROM scratch");
    for (page, text) in blocks("yaml") {
        let has = |keys: &str| Regex::new(&format!("(?m)^({keys}):")).unwrap().is_match(&text);
        let ran = match () {
            // Another test runs the tutorial, with its own config.
            _ if has("jobs|kind") || page.ends_with("tutorial.md") => continue,
            _ if has("runners|device_kinds|rewrite|limits|wrap|s3|publish") => {
                sandbox.config(&text).jobrun("check demo")
            }
            _ if has("phases") => sandbox.config("").job(&text).jobrun("check job.yml"),
            _ => sandbox.config("").job(&format!("{text}phases: [{{run: x}}]")).jobrun("check job.yml"),
        };
        assert_eq!(ran.code, Some(0), "{page}:\n{text}{ran}");
        checked += 1;
    }
    assert!(checked >= 7, "{checked}");
}

#[test]
fn the_example_of_a_result_has_just_the_fields_of_a_real_one() {
    let (_, text) = blocks("json").into_iter().find(|(_, text)| text.contains("\"exit_code\"")).unwrap();
    let (example, real) = (
        serde_json::from_str::<serde_json::Value>(&text).unwrap(),
        Sandbox::on_host().run("phases: [{run: exit 8}]").result,
    );
    for place in ["", "/attempts/0", "/phases/0"] {
        let [example, real] = [&example, &real]
            .map(|result| result.pointer(place).unwrap().as_object().unwrap().keys().collect::<Vec<_>>());
        assert_eq!(example, real);
    }
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let link = Regex::new(r"\]\(([\w./-]*)(?:#([\w-]+))?\)").unwrap();
    for page in pages() {
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has_heading = |name: regex::Match| anchors_in(&target).iter().any(|anchor| anchor == name.as_str());
            assert!(target.exists() && found.get(2).is_none_or(has_heading), "{}: {}", page.display(), &found[0]);
        }
    }
}

fn anchors_in(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let headings = text.lines().filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches(['#', ' ']));
    headings.map(|heading| heading.to_lowercase().replace(' ', "-").replace(['\'', '`', ',', ':', '.'], "")).collect()
}

#[test]
fn the_readmes_link_to_every_page() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    for readme in ["README.md", "README.zh-CN.md"] {
        let text = fs::read_to_string(top.join(readme)).unwrap();
        for page in pages().iter().map(|page| page.strip_prefix(top).unwrap()).filter(|page| page.starts_with("docs")) {
            assert!(text.contains(&format!("({})", page.display())), "{readme} has no link to {}", page.display());
        }
    }
}

#[test]
fn a_file_that_a_page_shows_is_the_one_in_examples() {
    let shown_file = Regex::new(r"(?ms)^\[`examples/[^`]+`\]\(([^)]+)\):\n\n```\w+\n(.*?)^```").unwrap();
    let mut checked = 0;
    for page in pages() {
        for found in shown_file.captures_iter(&fs::read_to_string(&page).unwrap()) {
            assert_eq!(found[2], fs::read_to_string(page.with_file_name(&found[1])).unwrap(), "{}", page.display());
            checked += 1;
        }
    }
    assert!(checked >= 15, "{checked}");
}

#[test]
fn every_message_on_the_troubleshooting_page_is_in_the_source() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = WalkDir::new(top.join("src")).into_iter().map(|file| file.unwrap().into_path());
    let source: String = files.filter(|file| file.is_file()).map(|file| fs::read_to_string(file).unwrap()).collect();
    let page = fs::read_to_string(top.join("docs/troubleshooting.md")).unwrap();
    let first_cells = page.lines().filter_map(|row| row.strip_prefix("| `")?.split_once("` | ")).map(|(cell, _)| cell);
    let messages = Vec::from_iter(first_cells.flat_map(|cell| cell.split("`, `")));
    assert!(messages.len() > 30, "{messages:?}");
    for message in messages {
        let pattern = regex::escape(message).replace(r"\.\.\.", ".*");
        assert!(Regex::new(&pattern).unwrap().is_match(&source), "{message}");
    }
}

#[test]
fn the_example_of_affected_gives_what_its_page_shows() {
    let sandbox = Sandbox::without_engine();
    let example = |language| blocks(language).into_iter().find(|(page, _)| page.ends_with("affected.md")).unwrap().1;
    sandbox.write("app/ci.yml", example("yaml"));
    sandbox.write("app/deps.json", r#"{"attention": ["softmax", "gemm"], "softmax": []}"#);
    sandbox.sh("cd app; mkdir -p libs/softmax/tests; touch README.md libs/softmax/{warp.cu,tests/test_warp.py}
    git init -q; git add .; git commit -qm 1; git branch origin/main; echo | tee README.md >libs/softmax/warp.cu");
    let run = |line: &str| {
        let mut command = sandbox.command(line.strip_prefix("$ jobrun ").unwrap());
        command.current_dir(sandbox.path("app"));
        sandbox.spawn(command).finish()
    };
    let transcript = example("console");
    let (command, shown) = transcript.split_once('\n').unwrap();
    assert_eq!(run(command).stdout, shown);
    assert_eq!(
        run(&command.replace("--explain", "--json")).json(),
        example("json").parse::<serde_json::Value>().unwrap()
    );
}
