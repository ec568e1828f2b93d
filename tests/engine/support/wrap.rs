//! What the tests of `jobrun wrap` need.

use std::path::{Path, PathBuf};

use super::{Engine, Sandbox};

/// A path below the directory into which `scripts/test` has installed `wrap_tools`.
pub fn conda_tool(path: &str) -> PathBuf {
    let directories = std::env::var("PATH").unwrap();
    let directory = directories.split(':').map(Path::new).find(|directory| directory.join("actions-runner").exists());
    directory.expect("scripts/test installs actions-runner").with_file_name(path)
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
    /// All its containers, volumes and networks, but for the networks that every engine has.
    pub fn everything(&self) -> Vec<String> {
        let lists = ["ps -a --format {{.Names}}", "volume ls -q", "network ls --format {{.Name}}"]
            .map(|list| self.docker(list));
        let names = lists.iter().flat_map(|list| list.lines());
        names.filter(|name| !["bridge", "host", "none"].contains(name)).map(String::from).collect()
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
    /// One whose runs are also checked for what a wrapped command has left on the shared engine.
    pub fn for_wrap() -> Self {
        let mut sandbox = Self::new();
        sandbox.remains_elsewhere.push(|run| Engine::shared().made_by_command(run));
        sandbox
    }
}
