//! An engine on a machine with two NVIDIA cards, as `tests/stand-ins/nvidia` makes them.

use serde_json::{Value, json};

use super::{Engine, PACKAGES, Sandbox};

/// It has `app`, which is linked to `libcuda.so.1`, and it asks a runtime for all cards, as NVIDIA's images do.
pub const CUDA_IMAGE: &str = "test/cuda";

pub struct NvidiaHost {
    pub engine: Engine,
}

impl NvidiaHost {
    /// jobrun then runs on that machine. With `has_runtime`, the stand-in runtime is the engine's default.
    pub fn start(sandbox: &Sandbox, kind: &str, has_runtime: bool) -> Self {
        let engine = Engine::configured(sandbox.root(), kind, |directory| {
            let install = format!("{}/tests/stand-ins/nvidia/install {PACKAGES}/nvidia", env!("CARGO_MANIFEST_DIR"));
            std::fs::write(directory.join("setup"), install).unwrap();
            let runtime =
                json!({"runtimes": {"nvidia": {"path": "/usr/bin/stand-in-runtime"}}, "default-runtime": "nvidia"});
            if has_runtime {
                std::fs::write(directory.join("extra.json"), runtime.to_string()).unwrap();
            }
        });
        sandbox.env("DOCKER_HOST", engine.address()).through(&engine.entrance());
        sandbox.write(
            "app.c",
            r#"int cuInit(int), puts(const char *); int main(void) { puts("loads"); return cuInit(0); }"#,
        );
        let host = Self { engine };
        let full = Engine::shared().path("full.tar");
        host.sh(sandbox, &format!(
            "mkdir image; tar -C image -xf {}; gcc -o image/bin/app app.c -l:libcuda.so.1
            cp -L --parents /lib/*-linux-gnu/lib{{pthread.so.0,m.so.6,dl.so.2,rt.so.1}} image; tar -C image -cf image.tar .",
            full.display()
        ));
        let image = sandbox.path("image.tar");
        host.engine.docker(&format!("import -c 'ENV NVIDIA_VISIBLE_DEVICES=all' {} {CUDA_IMAGE}", image.display()));
        host
    }

    /// Runs a script on the engine's machine.
    pub fn sh(&self, sandbox: &Sandbox, script: &str) -> String {
        sandbox.write("on-host.sh", script);
        sandbox.sh(&format!("{} bash -e on-host.sh", self.engine.entrance()))
    }

    /// A spec in the form that `nvidia-ctk cdi generate` writes. `names` are those of card 0 and card 1.
    pub fn cdi_spec(&self, sandbox: &Sandbox, kind: &str, names: [&str; 2]) -> Value {
        let files = self.sh(sandbox, "ls /usr/bin/nvidia-smi /usr/lib/*/lib{cuda,nvidia-ml}.so.550.*");
        let mount =
            |path| json!({"hostPath": path, "containerPath": path, "options": ["ro", "nosuid", "nodev", "rbind"]});
        let device = |name, node| json!({"name": name, "containerEdits": {"deviceNodes": [{"path": node}]}});
        json!({
            "cdiVersion": "0.5.0",
            "kind": kind,
            "devices": [device(names[0], "/dev/nvidia1"), device(names[1], "/dev/nvidia0")],
            "containerEdits": {
                "env": ["NVIDIA_VISIBLE_DEVICES=void"],
                "deviceNodes": [{"path": "/dev/nvidiactl"}],
                "hooks": [{"hookName": "createContainer", "path": "/usr/bin/stand-in-hook"}],
                "mounts": files.lines().map(mount).collect::<Value>(),
            },
        })
    }

    pub fn install_spec(&self, spec: &Value) {
        std::fs::write(self.engine.path("cdi/nvidia.new"), spec.to_string()).unwrap();
        std::fs::rename(self.engine.path("cdi/nvidia.new"), self.engine.path("cdi/nvidia.json")).unwrap();
    }
}
