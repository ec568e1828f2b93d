//! What the tests of `jobrun wrap` need.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Engine, HEAD_SHA, Ran, Sandbox, Started};

/// A path below the directory into which `scripts/test` has installed `wrap_tools`.
pub fn conda_tool(path: &str) -> PathBuf {
    let directories = std::env::var("PATH").unwrap();
    let directory = directories.split(':').map(Path::new).find(|directory| directory.join("actions-runner").exists());
    directory.expect("scripts/test installs actions-runner").with_file_name(path)
}

/// The command line of the agent for these jobs.
pub fn agent(sandbox: &Sandbox, jobs: &[Value]) -> String {
    let event = json!({"pull_request": {"number": 1234, "head": {"sha": HEAD_SHA}}});
    let mut line = format!("/usr/bin/python3 {}/scripts/real-agent", env!("CARGO_MANIFEST_DIR"));
    line += &format!(" --result verdict.json {}", conda_tool("lib/actions-runner").display());
    for job in jobs {
        let mut job = job.clone();
        job["event_name"] = "pull_request".into();
        job["event"] = event.clone();
        line += &format!(" {}", sandbox.write(&format!("job{}.json", fastrand::u32(..)), job.to_string()).display());
    }
    line
}

pub fn install_plugins(sandbox: &Sandbox) {
    let plugins = ["bin/docker-buildx", "bin/docker-compose"].map(|path| conda_tool(path).display().to_string());
    sandbox.sh(&format!("mkdir -p .docker/cli-plugins; ln -s {} .docker/cli-plugins", plugins.join(" ")));
}

/// An engine of the test's own that takes `--gpus`, and the sandbox's from now on.
///
/// Such an engine sets `NVIDIA_VISIBLE_DEVICES` in the container. The hook that would act on it does nothing here.
pub fn engine_with_gpus(sandbox: &Sandbox) -> Engine {
    let engine = Engine::configured(sandbox.root(), &Engine::kind(), |directory| {
        std::fs::write(directory.join("setup"), "ln -s /bin/true /usr/bin/nvidia-container-runtime-hook").unwrap();
    });
    sandbox.env("DOCKER_HOST", engine.address());
    engine
}

impl Engine {
    /// The tags that wrapped commands have for themselves.
    pub fn pins(&self) -> Vec<String> {
        self.docker("images --format {{.Repository}}:{{.Tag}}")
            .lines()
            .filter(|tag| tag.contains("/pins:"))
            .map(String::from)
            .collect()
    }

    /// All its containers, volumes, networks and pins, but for the networks that every engine has.
    pub fn everything(&self) -> Vec<String> {
        let lists = ["ps -a --format {{.Names}}", "volume ls -q", "network ls --format {{.Name}}"]
            .map(|list| self.docker(list));
        let names = lists.iter().flat_map(|list| list.lines());
        names.filter(|name| !["bridge", "host", "none"].contains(name)).map(String::from).chain(self.pins()).collect()
    }

    /// The containers and networks that the command of a run has made.
    fn made_by_command(&self, run: &str) -> Vec<String> {
        let list = |what: &str| {
            self.docker(&format!(r#"{what} -f label=jobrun.wrap --format '{{{{.Label "jobrun.wrap"}}}}'"#))
        };
        let labels = format!("{}\n{}", list("ps -a"), list("network ls"));
        labels.lines().filter(|label| label.starts_with(run)).map(String::from).collect()
    }
}

impl Sandbox {
    /// An engine of the test's own, for commands that remove all that they see. It is the sandbox's from now on.
    pub fn own_engine(&self) -> Engine {
        let engine = Engine::private(self);
        self.env("DOCKER_HOST", engine.address());
        engine
    }

    /// Starts a wrapped script that has some functions:
    ///
    /// - `reach NAME` marks a point, and `await NAME` waits until any script has reached it.
    /// - `is EXPECTED COMMAND...` fails unless the command's words are those, and `fails COMMAND...` unless it fails.
    pub fn script(&self, flags: &str, script: &str) -> Started<'_> {
        let points = self.root().display();
        let functions = format!(
            r#"reach() {{ touch {points}/point-$1; }}
            await() {{ for _ in {{1..1600}}; do [ ! -e {points}/point-$1 ] || return 0; [ ! -e {points}/failed ] || break; sleep 0.05; done; echo "never reached: $1"; exit 1; }}
            is() {{ local got; got=$("${{@:2}}" | xargs); [ "$got" = "$1" ] || {{ echo "WRONG: ${{*:2}} gave '$got', not '$1'"; exit 1; }}; }}
            fails() {{ ! "$@" || {{ echo "WRONG: $* worked"; exit 1; }}; }}
            "#
        );
        self.wrap(flags, &(functions + script))
    }

    /// Runs the scripts side by side. All must pass.
    pub fn side_by_side<const N: usize>(&self, scripts: [&str; N]) -> [Ran; N] {
        let failed = self.path("failed");
        let start =
            |script| self.script("", &format!("trap '[ $? = 0 ] || touch {}' EXIT\n{script}", failed.display()));
        let ran = scripts.map(start).map(Started::wait);
        let all = Vec::from_iter(ran.iter().map(ToString::to_string)).join("\n");
        assert!(ran.iter().all(|ran| ran.code == Some(0)), "{all}");
        ran
    }

    /// One whose runs are also checked for what a wrapped command has left on the shared engine.
    pub fn for_wrap() -> Self {
        let mut sandbox = Self::new();
        sandbox.remains_elsewhere.push(|run| Engine::shared().made_by_command(run));
        sandbox
    }
}
