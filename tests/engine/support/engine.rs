//! Real engines, and a proxy that stands between one and jobrun.

use std::{
    io::{self, BufReader, Write},
    net::Shutdown,
    os::unix::net::{UnixListener, UnixStream},
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex},
    thread,
};

use nix::{sys::signal::Signal, unistd::Pid};

use super::{Reply, Request, Sandbox, stdout_of};

pub struct Engine {
    directory: PathBuf,
    private: bool,
}

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("these tests need an engine; run them with scripts/test"))
}

/// Runs the `docker` command on the shared engine.
pub fn docker(line: &str) -> String {
    Engine::shared().docker(line)
}

/// Makes an image from the test image `base`, the files in the sandbox's directory `image`, and
/// Dockerfile instructions. Gives its name.
pub fn import_image(sandbox: &Sandbox, base: &str, changes: &[&str]) -> String {
    let name = format!("test/made-{}", fastrand::u32(..));
    let base = Engine::shared().directory.join(format!("{base}.tar"));
    sandbox.sh(&format!(
        "mkdir -p image; tar -C image --skip-old-files -xpf {}; tar -C image -cf image.tar .",
        base.display()
    ));
    let changes: String = changes.iter().map(|change| format!("-c {} ", shlex::try_quote(change).unwrap())).collect();
    docker(&format!("import {changes}{} {name}", sandbox.path("image.tar").display()));
    name
}

impl Engine {
    /// The engine that all tests share.
    pub fn shared() -> Self {
        Self { directory: setting("JOBRUN_TEST_ENGINE").into(), private: false }
    }

    /// The kind of the shared engine, as `scripts/test-engine` names it.
    pub fn kind() -> String {
        setting("JOBRUN_TEST_ENGINE_KIND")
    }

    /// Whether the shared engine maps user ids. It then sends the workspace through the API.
    pub fn maps_ids() -> bool {
        ["28-rootless", "28-userns"].contains(&Self::kind().as_str())
    }

    /// A flag that shares one of the host's namespaces, with what else the shared engine needs for that.
    pub fn sharing(flag: &str) -> String {
        if Self::kind() == "28-userns" { format!("{flag} --userns=host") } else { flag.to_owned() }
    }

    /// Docker before 23 cannot where the machine withholds a capability, nor can Docker with `userns-remap`.
    pub fn starts_privileged(&self) -> bool {
        let mut command = Command::new("docker");
        command.env("DOCKER_HOST", self.address()).args(["run", "--rm", "--privileged", "test/busybox", "true"]);
        command.output().unwrap().status.success()
    }

    /// An engine of the test's own, to be killed or hung. It is of the shared engine's kind.
    pub fn private(sandbox: &Sandbox) -> Self {
        Self::private_in(sandbox.root())
    }

    pub fn private_in(parent: &Path) -> Self {
        Self::configured(parent, &Self::kind(), |_| {})
    }

    /// `prepare` gets the engine's directory before it starts, for `extra.json`, `setup` and `cdi`.
    /// The engine has the images `test/full` and `test/busybox`.
    pub fn configured(parent: &Path, kind: &str, prepare: impl FnOnce(&Path)) -> Self {
        let engine = Self { directory: parent.join(format!("engine{}", fastrand::u16(..))), private: true };
        std::fs::create_dir_all(engine.directory.join("cdi")).unwrap();
        prepare(&engine.directory);
        stdout_of(engine.script("up").arg(kind));
        for image in ["full", "busybox"] {
            engine.docker(&format!("import {}/{image}.tar test/{image}", Self::shared().directory.display()));
        }
        engine
    }

    fn script(&self, action: &str) -> Command {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/test-engine"));
        command.arg(action).arg(&self.directory);
        command
    }

    /// The start of a command line that runs the rest on the engine's machine.
    pub fn entrance(&self) -> String {
        format!("{}/scripts/test-engine in {}", env!("CARGO_MANIFEST_DIR"), self.directory.display())
    }

    /// Starts it again after [`Self::kill`].
    pub fn up(&self) {
        stdout_of(&mut self.script("up"));
    }

    /// Starts the daemon again after [`Self::signal`] ended it.
    pub fn restart(&self) {
        stdout_of(&mut self.script("restart"));
    }

    pub fn kill(&self) {
        assert!(self.private);
        stdout_of(&mut self.script("kill"));
    }

    /// Signals dockerd alone, which is the child of the namespace's first process.
    pub fn signal(&self, signal: Signal) {
        assert!(self.private);
        let child = |pid: String| stdout_of(Command::new("ps").args(["-o", "pid=", "--ppid", pid.trim()]));
        let children = child(child(std::fs::read_to_string(self.directory.join("pid")).unwrap()));
        let name = |pid: &&str| std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        let dockerd = children.split_whitespace().find(|pid| name(pid) == "dockerd\n").unwrap();
        nix::sys::signal::kill(Pid::from_raw(dockerd.parse().unwrap()), signal).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    /// Makes `ssh` know the engine's server, and gives the address that goes through it.
    pub fn over_ssh(&self, sandbox: &Sandbox) -> String {
        sandbox.tool("ssh", &format!("exec /usr/bin/ssh -F {} \"$@\"", self.path("ssh/config").display()));
        format!("ssh://root@127.0.0.1:2222{}", self.socket().display())
    }

    pub fn socket(&self) -> PathBuf {
        self.directory.join("docker.sock")
    }

    pub fn address(&self) -> String {
        format!("unix://{}", self.socket().display())
    }

    pub fn docker(&self, line: &str) -> String {
        let mut command = Command::new("docker");
        command.env("DOCKER_HOST", self.address()).env("DOCKER_CONFIG", self.directory.join("client"));
        command.args(shlex::split(line).unwrap());
        loop {
            let output = command.output().unwrap();
            let complaint = String::from_utf8_lossy(&output.stderr);
            // Podman fails a list if a container is removed meanwhile.
            if !line.starts_with("ps ") || output.status.success() || !complaint.contains("container") {
                assert!(output.status.success(), "{command:?}: {complaint}");
                return String::from_utf8_lossy(&output.stdout).trim().to_owned();
            }
        }
    }

    /// The containers, volumes and images that have a run's label.
    pub fn remains(&self, run: &str) -> Vec<String> {
        let query = format!("all=1&filters=%7B%22label%22:%5B%22jobrun.run={run}%22%5D%7D");
        let [containers, volumes, images] =
            ["containers/json", "volumes", "images/json"].map(|list| self.get(&format!("/v1.41/{list}?{query}")));
        [(&containers, "Id"), (&volumes["Volumes"], "Name"), (&images, "Id")]
            .into_iter()
            .flat_map(|(list, key)| list.as_array().into_iter().flatten().map(move |thing| thing[key].to_string()))
            .collect()
    }

    /// For questions that follow every run, where starting the `docker` command would cost more than the answer.
    fn get(&self, path: &str) -> serde_json::Value {
        let mut socket = UnixStream::connect(self.socket()).unwrap();
        write!(socket, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        let reply = io::read_to_string(socket).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        assert!(head.starts_with("HTTP/1.0 200"), "{path}: {reply}");
        serde_json::from_str(body).unwrap()
    }

    /// The container that a run's phases are in.
    pub fn job_container(&self, run: &str) -> String {
        self.docker(&format!("ps -q -f label=jobrun.run={run} -f label=jobrun.role=job"))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if self.private {
            self.script("down").status().unwrap();
        }
    }
}

pub struct EngineProxy {
    seen: Arc<Mutex<Vec<Request>>>,
}

impl EngineProxy {
    /// Points the sandbox at the shared engine through `meddle`, which may answer in the engine's
    /// place or hold a request up. jobrun makes one request on each connection.
    pub fn start(sandbox: &Sandbox, meddle: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) -> Self {
        let listener = UnixListener::bind(sandbox.path("proxy.sock")).unwrap();
        sandbox.env("DOCKER_HOST", format!("unix://{}", sandbox.path("proxy.sock").display()));
        let proxy = Self { seen: Arc::default() };
        let seen = proxy.seen.clone();
        let meddle = Arc::new(meddle);
        thread::spawn(move || {
            for (index, mut client) in listener.incoming().flatten().enumerate() {
                let seen = seen.clone();
                let meddle = meddle.clone();
                thread::spawn(move || {
                    let mut input = BufReader::new(client.try_clone().ok()?);
                    let request = Request::read(&mut input, index)?;
                    seen.lock().unwrap().push(request.clone());
                    match meddle(&request) {
                        Some(reply) => reply.send(&mut client).ok(),
                        None => splice(&request, input, client).ok(),
                    }
                });
            }
        });
        proxy
    }

    pub fn requests(&self) -> Vec<Request> {
        self.seen.lock().unwrap().clone()
    }
}

/// Lets a request take effect on the shared engine, and throws the reply away.
pub fn pass_on_unanswered(request: &Request) {
    let mut engine = UnixStream::connect(Engine::shared().socket()).unwrap();
    engine.write_all(&[request.head().as_bytes(), &request.body].concat()).unwrap();
    io::Read::read_exact(&mut engine, &mut [0]).unwrap();
}

fn splice(request: &Request, mut input: BufReader<UnixStream>, mut client: UnixStream) -> io::Result<()> {
    let mut engine = UnixStream::connect(Engine::shared().socket())?;
    engine.write_all(&[request.head().as_bytes(), &request.body].concat())?;
    let mut upstream = engine.try_clone()?;
    thread::spawn(move || {
        io::copy(&mut input, &mut upstream).ok();
        upstream.shutdown(Shutdown::Write)
    });
    io::copy(&mut engine, &mut client).ok();
    client.shutdown(Shutdown::Both)
}
