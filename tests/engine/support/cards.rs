//! A stand-in for a machine's cards: real device nodes below `/dev`, and a script as `nvidia-smi`.

use serde_json::json;

use super::{Engine, Sandbox};

const SMI: &str = r#"
cd "$RACK"; [ ! -e hang ] || exec sleep 600
case $1 in
  --query-gpu=*compute_cap*) [ ! -e old-driver ] || { echo 'Field "compute_cap" is not a valid field to query.'; exit 2; } ;;
  --query-gpu=*) ;;
  --query-compute-apps=*) echo 'gpu_uuid, pid, process_name'; for f in busy*; do [ ! -e $f ] || echo "GPU-${f#busy}a, $(grep '^[0-9]' $f || echo 77), train"; done; exit ;;
  *) exit 2 ;;
esac
echo 'index, name, memory.total [MiB], memory.used [MiB], uuid, compute_cap, gpu_recovery_action'
for id in 0 1 2 3; do
  echo "$id, Card, 1000 MiB, $id MiB, GPU-${id}a, $([ -e old-driver ] && echo N/A || echo 8.$((id / 2))), $(cat sick$id 2>/dev/null || echo None)"
done"#;

/// Four cards of a kind that no other rack has. Files in the directory `rack` change what the tool
/// says (`sickN`, `busyN`, `hang`, `old-driver`) and what the check in the container finds (`brokenN`).
/// `busyN` may have the id of the process.
pub struct Rack {
    pub kind: String,
    pub directory: String,
    /// The directory with the nodes `card0` to `card3` and `ctl`.
    pub nodes: String,
}

impl Rack {
    pub fn new(sandbox: &Sandbox) -> Self {
        sandbox.sh("mkdir -m 777 rack; touch rack/driver");
        let rack = Self {
            kind: format!("kind{}", fastrand::u32(..)),
            directory: sandbox.path("rack").display().to_string(),
            nodes: device_nodes("card{0,1,2,3} ctl"),
        };
        rack.share_with(sandbox);
        rack
    }

    /// The same rack with only these nodes. Deleting a node would break another test's privileged container,
    /// if a rootless engine had just listed it.
    pub fn with_nodes(&self, names: &str) -> Self {
        Self { kind: self.kind.clone(), directory: self.directory.clone(), nodes: device_nodes(names) }
    }

    pub fn share_with(&self, sandbox: &Sandbox) {
        sandbox.tool("nvidia-smi", &SMI.replace("$RACK", &self.directory));
        sandbox.config(&self.config().to_string());
    }

    /// As with Ascend chips: a card that one container has mapped is closed to all others.
    pub fn make_exclusive(&self, sandbox: &Sandbox) {
        let mut config = self.config();
        config["device_kinds"][&self.kind]["exclusive"] = true.into();
        sandbox.config(&config.to_string());
    }

    pub fn resource(&self) -> String {
        format!("example.com/{}", self.kind)
    }

    pub fn config(&self) -> serde_json::Value {
        let Self { directory, nodes, .. } = self;
        json!({"device_kinds": {&self.kind: {
            "tool": "nvidia-smi", "node": format!("{nodes}/card{{id}}"), "visible_env": "VISIBLE", "resource": self.resource(),
            "shared_nodes": [format!("{nodes}/ctl"), format!("{nodes}/absent")], "mounts": [format!("{directory}/driver"), "/absent"],
            "options": format!("-v {directory}:/rack"), "setup": "export SDK=ready",
            "check": "for id in $(echo $JOBRUN_DEVICES | tr , ' '); do [ ! -e /rack/broken$id ] || { echo no answer; exit 3; }; done",
        }}})
    }

    /// A job for any runner. It says "got CARDS.", and keeps them until the rack has the file `until`.
    pub fn holding_job(&self, devices: &str, until: &str) -> String {
        let directory = &self.directory;
        let script = format!(r#"echo "got $JOBRUN_DEVICES."; until [ -e {directory}/{until} ]; do sleep 0.05; done"#);
        self.job(
            devices,
            &format!(
                "container: {{image: test/full, options: -v {directory}:{directory}}}\nphases: [{{run: '{script}'}}]"
            ),
        )
    }

    /// A job's text, with `$NODES` for a command that lists the card nodes that the container has.
    pub fn job(&self, devices: &str, rest: &str) -> String {
        let nodes = format!("$(cd {} 2>/dev/null; echo card*)", self.nodes);
        format!("devices: {{kind: {}, {devices}}}\n{}", self.kind, rest.replace("$NODES", &nodes))
    }
}

/// Makes device nodes that read as zeros, in a new directory that every engine has too. Gives the directory.
pub fn device_nodes(names: &str) -> String {
    // scripts/with-engine has made this in a /dev of its own.
    let shared = std::path::Path::new("/dev/test-cards");
    let directory = fastrand::u32(..);
    super::sh(
        shared,
        &format!(
            "mkdir -m 755 {directory}; cd {directory}; for name in {names}; do mknod -m 666 $name c 1 5; done; pwd"
        ),
    )
}

/// The flags for each way of holding cards that this engine can do.
pub fn container_kinds() -> Vec<&'static str> {
    if Engine::shared().starts_privileged() { vec!["", "--privileged --pid=host"] } else { vec![""] }
}
