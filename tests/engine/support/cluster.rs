//! A real cluster of one node, started by the first test that needs it.

use std::{path::PathBuf, process::Command, sync::OnceLock};

use serde_json::{Value, json};

use super::{Engine, stdout_of};

pub struct Cluster(PathBuf);

static CLUSTER: OnceLock<Cluster> = OnceLock::new();

impl Cluster {
    pub fn shared() -> &'static Self {
        CLUSTER.get_or_init(|| {
            let directory = Engine::shared().path("cluster");
            // Each test has a process of its own, and the cluster outlasts them all.
            let once = r#"[ -e "$1.up" ] || { "$0" up "$1" && touch "$1.up"; }"#;
            let mut command = Command::new("flock");
            command.arg("--close").arg(directory.with_extension("lock")).args(["sh", "-c", once]);
            stdout_of(command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/test-cluster")).arg(&directory));
            Self(directory)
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

    /// The Jobs and pods that have a run's label. This follows every run, and curl starts much sooner than kubectl.
    pub fn remains(&self, run: &str) -> Vec<String> {
        let admin: Value = serde_json::from_slice(&std::fs::read(self.path("admin")).unwrap()).unwrap();
        let server = admin["clusters"][0]["cluster"]["server"].as_str().unwrap();
        let mut curl = Command::new("curl");
        curl.args(["-sSf", "--oauth2-bearer", admin["users"][0]["user"]["token"].as_str().unwrap()]);
        curl.arg("--cacert").arg(self.path("cert.pem"));
        for list in ["apis/batch/v1/namespaces/ci/jobs", "api/v1/namespaces/ci/pods"] {
            curl.arg(format!("{server}/{list}?labelSelector=jobrun.run={run}"));
        }
        let replies = stdout_of(&mut curl);
        let lists = serde_json::Deserializer::from_str(&replies).into_iter::<Value>().map(Result::unwrap);
        let items = lists.flat_map(|list| list["items"].as_array().unwrap().clone());
        items.map(|item| item["metadata"]["name"].to_string()).collect()
    }
}
