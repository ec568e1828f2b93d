//! A directory with a jobrun home in it, and runs of the binary there.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs::{self, File},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;

use super::{Ran, Started};

pub struct Sandbox {
    directory: TempDir,
    env: RefCell<BTreeMap<String, String>>,
    /// What every config gets at its end.
    config_ending: &'static str,
    /// A user and group to run jobrun as.
    user: Option<(u32, u32)>,
    /// A command line to put before jobrun's.
    wrapper: RefCell<Option<String>>,
    /// Each lists what there is of a run in one place outside the home.
    pub remains_elsewhere: Vec<fn(&str) -> Vec<String>>,
}

impl Sandbox {
    /// Its runner is an engine that does not exist.
    pub fn without_engine() -> Self {
        let sandbox = Self {
            directory: tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o755)).tempdir().unwrap(),
            env: RefCell::default(),
            config_ending: "",
            user: None,
            wrapper: RefCell::default(),
            remains_elsewhere: Vec::new(),
        };
        sandbox.env("PATH", format!("{}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap()));
        sandbox.env("HOME", sandbox.root().display()).env("TMPDIR", sandbox.root().display());
        sandbox.env("JOBRUN_HOME", sandbox.path("home").display()).env("DOCKER_HOST", "unix:///nowhere");
        sandbox.env("GITHUB_API_URL", "http://127.0.0.1:1").config("");
        sandbox
    }

    /// Its only runner is the host.
    pub fn on_host() -> Self {
        let sandbox = Self { config_ending: "\nrunners: {host: {host: true}}", ..Self::without_engine() };
        sandbox.config("");
        sandbox
    }

    /// Only root can do this.
    pub fn run_as(&mut self, uid: u32, gid: u32) {
        self.user = Some((uid, gid));
        // The checkout may be closed to that user. `cp` spares us an open file that a fork could inherit.
        super::stdout_of(Command::new("cp").arg(super::binary()).arg(self.path("jobrun")));
        std::os::unix::fs::chown(self.root(), Some(uid), None).unwrap();
    }

    pub fn root(&self) -> &Path {
        self.directory.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn env(&self, name: &str, value: impl ToString) -> &Self {
        self.env.borrow_mut().insert(name.into(), value.to_string());
        self
    }

    pub fn config(&self, text: &str) -> &Self {
        self.env("JOBRUN_CONFIG", self.write("config.yml", format!("{text}{}", self.config_ending)).display())
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// Puts a shell script on jobrun's `PATH`.
    pub fn tool(&self, name: &str, script: &str) {
        self.write("tool.txt", format!("#!/bin/sh\n{script}\n"));
        self.sh(&format!("install -D tool.txt bin/{name}"));
    }

    pub fn sh(&self, script: &str) -> String {
        super::sh(self.root(), script)
    }

    /// Writes `job.yml`, with the usual image unless the text has a container. `$BOX` is this directory.
    pub fn job(&self, text: &str) -> &Self {
        let image = if text.contains("container:") { "" } else { "container: test/full\n" };
        self.write("job.yml", format!("{image}{text}\n").replace("$BOX", self.root().to_str().unwrap()));
        self
    }

    pub fn command(&self, line: &str) -> Command {
        let own = self.user.map(|_| self.path("jobrun"));
        let jobrun = own.as_deref().unwrap_or(Path::new(super::binary()));
        match self.wrapper.borrow().as_ref().and_then(|wrapper| wrapper.split_once(' ')) {
            Some((program, flags)) => self.program(program.as_ref(), &format!("{flags} {} {line}", jobrun.display())),
            None => self.program(jobrun, line),
        }
    }

    /// Runs jobrun through a program that ends by replacing itself with it.
    pub fn through(&self, wrapper: &str) {
        self.wrapper.replace(Some(wrapper.into()));
    }

    /// Any program, in the surroundings that jobrun would get.
    pub fn program(&self, program: &Path, line: &str) -> Command {
        let mut command = Command::new(program);
        command.args(shlex::split(line).unwrap()).current_dir(self.root()).env_clear().envs(&*self.env.borrow());
        command.stdin(Stdio::null()).process_group(0);
        if let Some((uid, gid)) = self.user {
            command.uid(uid).gid(gid);
        }
        command
    }

    pub fn start(&self, line: &str) -> Started<'_> {
        self.spawn(self.command(line))
    }

    pub fn spawn(&self, command: Command) -> Started<'_> {
        self.spawn_with(command, |_, _| {})
    }

    /// `rewire` may give the command other streams. It gets the file that stands for its stdout.
    pub fn spawn_with(&self, mut command: Command, rewire: impl FnOnce(&mut Command, &Path)) -> Started<'_> {
        let name = format!("output/{}", fastrand::u64(..));
        let stdout = self.write(&name, "");
        let stderr = self.write(&format!("{name}.err"), "");
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        rewire(&mut command, &stdout);
        Started::new(self, command.spawn().unwrap(), stdout, stderr)
    }

    /// Runs jobrun, and checks that nothing is left of the run.
    pub fn jobrun(&self, line: &str) -> Ran {
        self.start(line).finish()
    }

    /// Starts `jobrun wrap` on a bash script. The output has stderr too, and begins with the run's id, as a job's does.
    pub fn wrap(&self, flags: &str, script: &str) -> Started<'_> {
        let mut command = self.command(&format!("wrap {flags} -- bash -eo pipefail -c"));
        command.arg(format!("echo \"${{JOBRUN_RUN_ID:+jobrun: run $JOBRUN_RUN_ID}}\"\n{script}"));
        self.spawn_with_one_output(command)
    }

    pub fn spawn_with_one_output(&self, command: Command) -> Started<'_> {
        self.spawn_with(command, |command, stdout| {
            let open = || File::options().append(true).open(stdout).unwrap();
            command.stdout(open()).stderr(open());
        })
    }

    pub fn run(&self, job: &str) -> Ran {
        self.job(job).jobrun("job.yml")
    }

    pub fn record(&self, run: &str) -> PathBuf {
        Path::new(&self.env.borrow()["JOBRUN_HOME"]).join("runs").join(run)
    }

    pub fn result(&self, run: &str) -> Value {
        fs::read(self.record(run).join("result.json"))
            .map_or(Value::Null, |json| serde_json::from_slice(&json).unwrap())
    }

    /// What there is of a run, apart from its record.
    pub fn remains(&self, run: &str) -> Vec<String> {
        let work = self.record(run).join("../../work").join(run);
        let mut remains: Vec<String> = self.remains_elsewhere.iter().flat_map(|list| list(run)).collect();
        remains.extend(work.exists().then(|| work.display().to_string()));
        remains
    }
}
