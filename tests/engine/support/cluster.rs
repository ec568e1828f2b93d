//! A real cluster of one node, started by the first test that needs it.

use std::{path::PathBuf, process::Command, sync::OnceLock};

use serde_json::{Value, json};

use super::{Engine, stdout_of};

pub struct Cluster(PathBuf);

static CLUSTER: OnceLock<Cluster> = OnceLock::new();

impl Cluster {
    pub fn shared() -> &'static Self {
        CLUSTER.get_or_init(|| {
            let folder = Engine::shared().path("cluster");
            stdout_of(
                Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/test-cluster")).arg("up").arg(&folder),
            );
            Self(folder)
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// A runner's config, with the least role.
    pub fn runner(&self) -> Value {
        json!({"kubernetes": {"kubeconfig": self.path("jobrun"), "caches": {"host_path": self.path("caches")}}})
    }

    /// With all rights.
    pub fn kubectl(&self, line: &str) -> String {
        let mut command = Command::new("kubectl");
        command.env("KUBECONFIG", self.path("admin")).arg("--cache-dir").arg(self.path("discovery"));
        stdout_of(command.args(shlex::split(line).unwrap()))
    }

    /// Gives the node four of an extended resource.
    pub fn offer(&self, resource: &str) {
        let status = json!({"status": {"capacity": {resource: "4"}, "allocatable": {resource: "4"}}});
        self.kubectl(&format!("patch node node --subresource status -p '{status}'"));
    }

    pub fn remains(&self, run: &str) -> Vec<String> {
        self.kubectl(&format!("get jobs,pods -o name -l jobrun.run={run}")).lines().map(str::to_owned).collect()
    }
}
