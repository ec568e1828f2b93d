//! `jobrun rerun LINK` in another home.

use serde_json::{Value, json};

use crate::support::*;

const LIST: &str = "repo: o/r\nenv: {SHA: '${{ sha }}'}
phases: [{name: t, each: [a, b, c], run: 'echo $JOBRUN_ITEM >>$HOME/ran; [ $JOBRUN_ITEM != b ] || [ -e $HOME/cured ]'}]";

/// The link to a run of this job on a machine that is gone by now.
fn published(site: &Site, job: &str, flags: &str, prepare: impl Fn(&Sandbox)) -> String {
    let agent = site.machine();
    prepare(&agent);
    site.link(&agent.job(job).jobrun(&format!("job.yml --sha 1111 {flags}")).run)
}

fn ran_items(sandbox: &Sandbox) -> String {
    sandbox.sh("cat ran | xargs; rm ran")
}

#[test]
fn a_link_gives_the_same_failure_without_the_job_file() {
    let site = Site::start();
    let link = published(&site, LIST, "--pr 1", |_| {});
    let laptop = Sandbox::on_host();
    let ran = laptop.jobrun(&format!("rerun {link} --failed --trust"));
    assert_eq!(ran.exits(1).of_items(0, "status"), json!(["passed", "failed", "passed"]));
    assert_eq!((ran_items(&laptop).as_str(), &ran.result["command"]), ("b", &Value::Null));
    assert!(link.contains(ran.result["rerun_of"].as_str().unwrap()));
    for words in
        ["about to run the job job of http://", "pull request: 1", "phase t: echo $JOBRUN_ITEM", "not passed there: b"]
    {
        assert!(ran.stderr.contains(words), "{words}: {ran}");
    }

    laptop.jobrun(&format!("rerun {link} --trust")).exits(1);
    assert_eq!(ran_items(&laptop), "a b c");
    laptop.jobrun(&format!("rerun {link} --item c --trust")).passes();
    assert_eq!(ran_items(&laptop), "c");
    laptop.write("cured", "");
    // The job is still from elsewhere.
    laptop.jobrun(&format!("rerun {} --failed", ran.run)).is_refused("--trust");
    laptop.jobrun(&format!("rerun {} --failed --trust", ran.run)).passes();
    assert_eq!(ran_items(&laptop), "b");
}

#[test]
fn each_form_of_a_link_is_taken_and_each_wrong_one_is_explained() {
    let site = Site::start();
    let link = published(&site, LIST, "", |_| {});
    let directory = link.strip_suffix("/index.html").unwrap();
    let run = directory.rsplit('/').next().unwrap();
    let laptop = Sandbox::on_host();
    let rerun = |link: &str| laptop.jobrun(&format!("rerun '{link}' --dry-run"));
    let on_disk = format!("{}/{run}", site.directory.path().display());
    let with_login = link.replace("://", "://me:hunter2@");
    for form in [
        &format!("{link}#failures"),
        &format!("{directory}/"),
        &format!("{directory}/log.txt?a=b/c"),
        &on_disk,
        &format!("file://{on_disk}/index.html"),
        &with_login,
    ] {
        rerun(form).exits(0).says("echo $JOBRUN_ITEM").never_says("hunter2");
    }
    assert!(!laptop.path("ran").exists());

    rerun(&site.server.url).is_refused("is not the link to a published run");
    rerun(&site.link("0123456789ab")).is_refused("it may have expired");
    site.sh(&format!("cp -r {run} 0123456789ab"));
    rerun(&site.link("0123456789ab")).is_refused(&format!("it has the run {run}"));
    for (content, words) in
        [("<html>Log in</html>", "is not that of a published run"), (r#"{"version": 2}"#, "it is of version 2")]
    {
        site.sh(&format!("echo '{content}' >{run}/run.json"));
        rerun(&link).is_refused(words);
    }
}

#[test]
fn nothing_of_the_machine_is_taken_without_leave() {
    let site = Site::start();
    let prepare = |sandbox: &Sandbox| {
        sandbox.env("TOKEN", "a-s3cr3t-value").env("PROXY", "p").env("COLOUR", "red").write("code/file", "");
        sandbox.write("variables", "A=1");
    };
    let laptop = Sandbox::without_engine();
    prepare(&laptop);
    for (keys, flags, demand) in [
        ("secrets: [TOKEN]", "", "your secret TOKEN"),
        ("env: {A: '${{ host_env.PROXY }}'}", "", "your variable PROXY"),
        ("", "-e COLOUR", "your variable COLOUR"),
        ("params: {p: {env: TOKEN}}\nsecrets: [TOKEN]", "", "your variable TOKEN"),
        ("sources: {s: {path: code}}", "", &format!("the files at {}", laptop.path("code").display())),
        ("sources: {s: {file: code/file}}", "", "the files at "),
        (
            "sources: {s: {file: 'http://127.0.0.1:1/a', proxy: '127.0.0.1:2', timeout: 1s}}",
            "",
            "fetched with your logins through",
        ),
        (
            "sources: {s: {file: 'http://127.0.0.1:1/a', timeout: 1s}}",
            "",
            "http://127.0.0.1:1/a, fetched with your logins",
        ),
        ("container: {image: test/full, options: '-v /etc:/x:ro'}", "", "the flag --volume /etc:/x:ro"),
        ("container: {image: test/full, options: '--env-file variables'}", "", "the flag --env-file variables"),
        ("container: {image: test/full, options: '-e COLOUR'}", "", "the flag --env COLOUR"),
        ("", "--docker-options=--privileged", "the flag --privileged"),
        ("container: {build: /}", "", "the directory /, to build an image"),
    ] {
        let link = published(&site, &format!("{keys}\nphases: [{{run: 'false'}}]"), flags, prepare);
        laptop.jobrun(&format!("rerun {link}")).is_refused(demand).is_refused("--trust").never_says("s3cr3t");
    }

    let harmless = "container: {image: test/full, options: '--shm-size 1g -e A=1 --network none'}\ncaches: {c: /c}\nphases: [{run: 'false'}]";
    let link = published(&site, harmless, "", |_| {});
    laptop.config("limits: {idle: 1s}").jobrun(&format!("rerun {link}")).faults("engine", "");
    laptop.jobrun(&format!("rerun {link} --runner host")).is_refused("the runner host has no container");
    laptop.config("runners: {gpu: {docker: 'unix:///nowhere', options: '-e KEY=1'}}");
    laptop.jobrun(&format!("rerun {link}")).is_refused("the `options` of the runner gpu");
}

#[test]
fn on_a_terminal_the_user_is_asked_and_allows_only_what_was_shown() {
    let site = Site::start();
    let link = published(&site, LIST, "", |_| {});
    let laptop = Sandbox::on_host();
    let answer = |link: &str, keys: &str| {
        let mut terminal = OnTerminal::start(&laptop, &format!("rerun {link} --failed"));
        terminal.wait_for("Allow that? [y/N]").types(keys);
        terminal.finish()
    };
    answer(&link, "\n").exits(2).says("has not been run");
    assert!(!laptop.path("ran").exists());
    answer(&link, "y\n").exits(1);
    assert_eq!(ran_items(&laptop), "b");

    // Only the runner can tell this path.
    let job =
        "sources: {s: {path: \"${{ 'code' if host.cpus > 0 else 'other' }}\"}}\nphases: [{run: 'touch $HOME/ran'}]";
    let link = published(&site, job, "", |agent| _ = agent.write("code/file", ""));
    laptop.write("code/file", "");
    answer(&link, "y\n").exits(2).says("needs --trust for the files at");
    assert!(!laptop.path("ran").exists());
}

#[test]
fn a_job_from_elsewhere_speaks_only_for_itself() {
    let site = Site::start();
    let job = "repo: o/r\nenv: {SHA: '${{ sha }}'}\ncaches: {c: cache}\nexports: {e: {paths: out, to: e.tar.zst}}
phases: [{each: [a], run: 'echo cached: $(ls cache).; touch out cache/$SHA; [ ! -e $HOME/broken ]'}]";
    let link = published(&site, job, "--branch main", |_| {});
    let other = Site::start();
    let machine = other.machine();
    machine.env("GITHUB_TOKEN", "ghp_0123456789abcdef");
    machine.jobrun(&format!("rerun {link} --trust --post-status")).is_refused("cannot post a status");
    machine.jobrun(&format!("rerun {link} --trust")).passes();
    assert!(!machine.path("e.tar.zst").exists());
    assert_eq!(other.sh("ls"), "");
    machine.job(job).write("broken", "");
    let ran = machine.jobrun("job.yml --sha 2222 --branch main --pr 1");
    assert_eq!(ran.exits(1).says("cached: .").of_items(0, "label")[0], Value::Null);
}

#[test]
fn in_its_own_home_a_link_names_the_record() {
    let site = Site::start();
    let agent = site.machine();
    let ran = agent.job(LIST).jobrun("job.yml --sha 1111");
    site.sh(&format!("rm -r {}", ran.run));
    agent.write("cured", "");
    let again = agent.jobrun(ran.result["rerun_command"].as_str().unwrap().strip_prefix("jobrun ").unwrap());
    assert_eq!(again.passes().result["link"], site.link(&again.run));
}

#[test]
fn a_pass_of_a_job_from_elsewhere_is_neither_reused_nor_a_flake() {
    let site = Site::start();
    let job = LIST.replace("name: t,", "name: t, quarantine: ['${{ history.flaky }}'],");
    let link = published(&site, &job, "--branch main", |_| {});
    let machine = Sandbox::on_host();
    let own_run = |flags: &str| machine.job(&job).jobrun(&format!("job.yml --sha 1111 --branch main {flags}"));
    own_run("").exits(1);
    machine.write("cured", "");
    machine.jobrun(&format!("rerun {link} --trust")).passes();
    machine.sh("rm cured");
    own_run("--skip-passed").exits(1);
    assert_eq!(own_run("").exits(1).of_items(0, "label")[1], "fails_on_base");
}

#[test]
fn only_an_item_that_gets_the_same_as_there_is_left_out() {
    let site = Site::start();
    let job = "secrets: [KEY]\nphases:
  - {name: first, run: 'echo DIR=$PWD/lib >>$JOBRUN_ENV; cat $HOME/env >>$JOBRUN_ENV'}
  - {each: [a, b], run: 'echo $JOBRUN_ITEM >>$HOME/ran; [ $JOBRUN_ITEM != b ]'}";
    let link = published(&site, job, "", |agent| _ = agent.env("KEY", "that of the agent").write("env", "MODE=1\n"));
    let laptop = Sandbox::on_host();
    let rerun = |link: &str, env: &str| {
        laptop.env("KEY", "my own").write("env", env);
        let ran = laptop.jobrun(&format!("rerun {link} --failed --trust"));
        let items = ran_items(&laptop);
        assert_eq!(ran.exits(1).stdout.contains("that have passed run again"), items != "b", "{ran}");
        items
    };
    assert_eq!(rerun(&link, "MODE=1\n"), "b");
    assert_eq!(rerun(&link, "MODE=2\n"), "a b");

    let agent = site.machine();
    agent.env("KEY", "another").write("env", "");
    let of_unknown_code = agent.job(job).jobrun("job.yml").run.clone();
    assert_eq!(rerun(&site.link(&of_unknown_code), ""), "a b");
}
