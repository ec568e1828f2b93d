//! A stand-in for a machine's cards: real device nodes in a scratch folder, and a script as `nvidia-smi`.

use serde_json::json;

use super::{Engine, Sandbox};

const SMI: &str = r#"
cd "$RACK"; [ ! -e hang ] || exec sleep 600
case $1 in
  --query-gpu=*compute_cap*) [ ! -e old-driver ] || { echo 'Field "compute_cap" is not a valid field to query.'; exit 2; } ;;
  --query-gpu=*) ;;
  --query-compute-apps=*) echo 'gpu_uuid, pid, process_name'; for f in busy*; do [ ! -e $f ] || echo "GPU-${f#busy}a, 77, train"; done; exit ;;
  *) exit 2 ;;
esac
echo 'index, name, memory.total [MiB], memory.used [MiB], uuid, compute_cap, gpu_recovery_action'
for id in 0 1 2 3; do
  echo "$id, Card, 1000 MiB, $id MiB, GPU-${id}a, $([ -e old-driver ] && echo N/A || echo 8.$((id / 2))), $(cat sick$id 2>/dev/null || echo None)"
done"#;

/// Four cards of a kind that no other rack has. Files in the folder `rack` change what the tool
/// says (`sickN`, `busyN`, `hang`, `old-driver`) and what the check in the container finds (`brokenN`).
pub struct Rack {
    pub kind: String,
    pub folder: String,
}

impl Rack {
    pub fn new(sandbox: &Sandbox) -> Self {
        sandbox
            .sh("mkdir -m 777 rack; cd rack; touch driver; for n in card{0,1,2,3} ctl; do mknod -m 666 $n c 1 5; done");
        let rack =
            Self { kind: format!("kind{}", fastrand::u32(..)), folder: sandbox.path("rack").display().to_string() };
        rack.share_with(sandbox);
        rack
    }

    pub fn share_with(&self, sandbox: &Sandbox) {
        sandbox.tool("nvidia-smi", &SMI.replace("$RACK", &self.folder));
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
        let folder = &self.folder;
        json!({"device_kinds": {&self.kind: {
            "tool": "nvidia-smi", "node": format!("{folder}/card{{id}}"), "visible_env": "VISIBLE", "resource": self.resource(),
            "shared_nodes": [format!("{folder}/ctl"), format!("{folder}/absent")], "mounts": [format!("{folder}/driver"), "/absent"],
            "options": format!("-v {folder}:/rack"), "setup": "export SDK=ready",
            "check": "for id in $(echo $JOBRUN_DEVICES | tr , ' '); do [ ! -e /rack/broken$id ] || { echo no answer; exit 3; }; done",
        }}})
    }

    /// A job's text, with `$NODES` for a command that lists the card nodes that the container has.
    pub fn job(&self, devices: &str, rest: &str) -> String {
        let nodes = format!("$(cd {}; echo card*)", self.folder);
        format!("devices: {{kind: {}, {devices}}}\n{}", self.kind, rest.replace("$NODES", &nodes))
    }
}

/// The flags for each way of holding cards that this engine can do.
pub fn container_kinds() -> Vec<&'static str> {
    if Engine::shared().starts_privileged() { vec!["", "--privileged --pid=host"] } else { vec![""] }
}
