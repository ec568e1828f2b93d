//! Several machines: each is an engine with stand-in cards and a script as `nvidia-smi` of its own.

use std::fs;

use serde_json::{Value, json};

use super::{Engine, Sandbox};

const SETUP: &str = r#"
for id in $(seq 0 LAST); do mknod -m 666 /dev/stand-in$id c 1 5; done
cat >/usr/local/bin/nvidia-smi <<'END'
#!/bin/sh
cd DIRECTORY; [ ! -e hang ] || exec sleep 600
case $1 in
  --query-gpu=*) ;;
  --query-compute-apps=*) echo 'gpu_uuid, pid, process_name'; for f in busy*; do [ ! -e $f ] || echo "GPU-${f#busy}a, 77, train"; done; exit ;;
  *) exit 2 ;;
esac
echo 'index, name, memory.total [MiB], memory.used [MiB], uuid, compute_cap, gpu_recovery_action'
for id in $(seq 0 LAST); do echo "$id, Card, 1000 MiB, 0 MiB, GPU-${id}a, 8.0, $([ -e sick$id ] && echo Reset || echo None)"; done
END
chmod +x /usr/local/bin/nvidia-smi"#;

/// The runners `m0`, `m1` and so on, with cards of the kind `gpu`. Files in an engine's directory change what its tool
/// says: `sickN`, `busyN` and `hang`.
pub struct Fleet {
    pub machines: Vec<Engine>,
}

impl Fleet {
    /// The sandbox's jobrun is on none of the machines, and they are all in the pool `gpus`.
    pub fn new(sandbox: &Sandbox, card_counts: &[u32]) -> Self {
        let start = |count: &u32| {
            Engine::configured(sandbox.root(), &Engine::kind(), |directory| {
                let setup = SETUP.replace("LAST", &(count - 1).to_string());
                fs::write(directory.join("setup"), setup.replace("DIRECTORY", directory.to_str().unwrap())).unwrap();
            })
        };
        let fleet = Self { machines: card_counts.iter().map(start).collect() };
        fleet.share_with(sandbox, &json!({"pool": "gpus"}));
        fleet
    }

    /// Every runner gets these `keys`.
    pub fn share_with(&self, sandbox: &Sandbox, keys: &Value) {
        let kind = json!({"tool": "nvidia-smi", "node": "/dev/stand-in{id}", "visible_env": "VISIBLE"});
        let mut config = json!({"device_kinds": {"gpu": kind}});
        for (index, machine) in self.machines.iter().enumerate() {
            let runner = &mut config["runners"][format!("m{index}")];
            runner.clone_from(keys);
            runner["docker"] = machine.address().into();
        }
        // Under another hostname, no engine is taken for this machine's.
        sandbox.config(&config.to_string()).tool("elsewhere", r#"hostname elsewhere; exec "$@""#);
        sandbox.through("unshare --uts elsewhere");
    }

    /// The containers and volumes of one machine.
    pub fn things_on(&self, machine: usize) -> String {
        self.machines[machine].docker("ps -a --format {{.Names}}") + &self.machines[machine].docker("volume ls -q")
    }
}
