//! Debian's real Slurm, with one node that has an engine and four stand-in cards of the kind `cuda`.

use std::process::Command;

use serde_json::json;

use super::{Engine, PACKAGES, Rack, Sandbox, Started, binary, eventually, free_port, stdout_of};

pub struct Slurm<'a> {
    pub engine: Engine,
    pub rack: Rack,
    sandbox: &'a Sandbox,
}

impl<'a> Slurm<'a> {
    pub fn start(sandbox: &'a Sandbox) -> Self {
        let rack = Rack::new(sandbox);
        let mut kind = rack.config()["device_kinds"][&rack.kind].take();
        kind["visible_env"] = "CUDA_VISIBLE_DEVICES".into();
        sandbox.config(&json!({"device_kinds": {"cuda": kind}}).to_string());
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/engine/support/start-slurm");
        let setup = format!("{script} {PACKAGES}/slurm {} {} {}", rack.nodes, free_port(), free_port());
        let engine = Engine::configured(sandbox.root(), &Engine::kind(), |directory| {
            std::fs::write(directory.join("setup"), setup).unwrap();
        });
        sandbox.env("DOCKER_HOST", engine.address());
        // The node may not see where jobrun was built.
        sandbox.sh(&format!("cp {} bin/jobrun", binary()));
        let slurm = Self { engine, rack, sandbox };
        eventually("an idle node", || slurm.ask("sinfo -h -o %t") == "idle");
        slurm
    }

    fn command(&self, line: &str) -> Command {
        let entrance = self.engine.entrance();
        let (program, words) = entrance.split_once(' ').unwrap();
        self.sandbox.program(program.as_ref(), &format!("{words} {line}"))
    }

    /// Starts a command line on the node, in the sandbox.
    pub fn spawn(&self, line: &str) -> Started<'a> {
        self.sandbox.spawn(self.command(line))
    }

    /// Runs one that must succeed, and gives its output.
    pub fn ask(&self, line: &str) -> String {
        stdout_of(&mut self.command(line))
    }
}
