//! An engine on a machine with AMD's driver, as `tests/stand-ins/amd` makes it.

use serde_json::json;

use super::{Engine, Sandbox};

pub const AMD_STAND_INS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stand-ins/amd");

pub struct AmdHost {
    pub engine: Engine,
}

impl AmdHost {
    /// jobrun then runs on that machine. Its files are in the sandbox's directory `amd`, with the program `hip`.
    /// With `runtime_minors`, the stand-in runtime is the engine's default, and counts the render nodes in that order.
    pub fn start(sandbox: &Sandbox, devices: &str, runtime_minors: Option<&str>) -> Self {
        sandbox.sh(&format!("install -D -t amd {AMD_STAND_INS}/hip"));
        let engine = Engine::configured(sandbox.root(), "26", |directory| {
            let mut setup = format!("{AMD_STAND_INS}/install {} {devices}", sandbox.path("amd").display());
            if let Some(minors) = runtime_minors {
                setup += &format!("\necho {minors} >/etc/amd-minors");
                let runtime = json!({"path": format!("{AMD_STAND_INS}/stand-in-runtime")});
                let settings = json!({"runtimes": {"amd": runtime}, "default-runtime": "amd"});
                std::fs::write(directory.join("extra.json"), settings.to_string()).unwrap();
            }
            std::fs::write(directory.join("setup"), setup).unwrap();
        });
        sandbox.env("DOCKER_HOST", engine.address()).through(&engine.entrance());
        Self { engine }
    }

    /// A spec in the form that `amd-ctk cdi generate` writes, for the render nodes in this order.
    pub fn install_spec(&self, minors: &[u32]) {
        let device = |name: String, minors: &[u32]| {
            let of_card = |minor: &u32| [format!("/dev/dri/card{}", minor - 127), format!("/dev/dri/renderD{minor}")];
            let paths = minors.iter().flat_map(of_card).chain(["/dev/kfd".into()]);
            let nodes = Vec::from_iter(paths.map(|path| json!({"path": path, "fileMode": 0o660, "gid": 993})));
            json!({"name": name, "containerEdits": {"deviceNodes": nodes}})
        };
        let cards = minors.iter().enumerate().map(|(name, minor)| device(name.to_string(), &[*minor]));
        let devices = Vec::from_iter(cards.chain([device("all".into(), minors)]));
        let spec = json!({"cdiVersion": "0.6.0", "kind": "amd.com/gpu", "devices": devices});
        std::fs::write(self.engine.path("cdi/amd.new"), spec.to_string()).unwrap();
        std::fs::rename(self.engine.path("cdi/amd.new"), self.engine.path("cdi/amd.json")).unwrap();
    }
}
