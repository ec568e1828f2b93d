//! The examples in the README and the manual that need no engine. Their command lines are checked in `src/cli`.

use std::fs;

use regex::Regex;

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
            _ if has("jobs|kind") => continue,
            _ if has("runners|device_kinds|rewrite|limits|wrap") => sandbox.config(&text).jobrun("check demo"),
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
            let text = fs::read_to_string(&target).unwrap_or_else(|_| panic!("{}: {}", page.display(), &found[0]));
            let anchor = |line: &str| {
                line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-").replace(['\'', '`', ',', ':'], "")
            };
            let is_there =
                |name: regex::Match| text.lines().any(|line| line.starts_with('#') && anchor(line) == name.as_str());
            assert!(found.get(2).is_none_or(is_there), "{}: {}", page.display(), &found[0]);
        }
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
