//! A folder with a jobrun home in it, and runs of the binary there.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fs::{self, File},
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{PoisonError, RwLock, RwLockReadGuard},
};

use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};
use serde_json::Value;
use tempfile::TempDir;

use super::{Cluster, Engine, eventually};

pub const NOBODY: u32 = 65534;

pub struct Sandbox {
    folder: TempDir,
    env: RefCell<BTreeMap<String, String>>,
    /// A user and group to run jobrun as.
    user: Option<(u32, u32)>,
    /// A command line to put before jobrun's.
    wrapper: RefCell<Option<String>>,
    cluster: Option<&'static Cluster>,
    _company: Option<RwLockReadGuard<'static, ()>>,
}

static MACHINE: RwLock<()> = RwLock::new(());

thread_local! {
    /// Whether this test has its share of the machine already. Each test has a thread of its own.
    static ADMITTED: Cell<bool> = const { Cell::new(false) };
}

/// Keeps other tests waiting. It is for those that meet jobrun's own short deadlines, which a
/// crowded machine would miss.
pub fn alone() -> impl Sized {
    ADMITTED.set(true);
    MACHINE.write().unwrap_or_else(PoisonError::into_inner)
}

impl Sandbox {
    pub fn new() -> Self {
        let _company = (!ADMITTED.replace(true)).then(|| MACHINE.read().unwrap_or_else(PoisonError::into_inner));
        let folder = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o755)).tempdir().unwrap();
        let sandbox =
            Self { folder, env: RefCell::default(), user: None, wrapper: RefCell::default(), cluster: None, _company };
        sandbox.env("PATH", format!("{}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap()));
        sandbox.env("HOME", sandbox.root().display()).env("TMPDIR", sandbox.root().display());
        sandbox.env("JOBRUN_HOME", sandbox.path("home").display()).env("DOCKER_HOST", Engine::shared().address());
        sandbox.env("GITHUB_API_URL", "http://127.0.0.1:1").config("");
        sandbox
    }

    /// One whose runs may also leave something on the cluster.
    pub fn on_cluster() -> Self {
        let sandbox = Self::new();
        Self { cluster: Some(Cluster::shared()), ..sandbox }
    }

    /// For another thread of a test that has its share of the machine already.
    pub fn beside() -> Self {
        ADMITTED.set(true);
        Self::new()
    }

    /// jobrun runs as a user who may use the engine and nothing else.
    pub fn unprivileged() -> Self {
        let mut sandbox = Self::new();
        sandbox.user = Some((NOBODY, Engine::shared().socket().metadata().unwrap().gid()));
        // The checkout may be closed to that user. `cp` spares us an open file that a fork could inherit.
        super::stdout_of(Command::new("cp").arg(super::binary()).arg(sandbox.path("jobrun")));
        std::os::unix::fs::chown(sandbox.root(), Some(NOBODY), None).unwrap();
        sandbox
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn env(&self, name: &str, value: impl ToString) -> &Self {
        self.env.borrow_mut().insert(name.into(), value.to_string());
        self
    }

    pub fn config(&self, text: &str) -> &Self {
        self.env("JOBRUN_CONFIG", self.write("config.yml", text).display())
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

    /// Writes `job.yml`, with the usual image unless the text has a container. `$BOX` is this folder.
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

    pub fn is_wrapped(&self) -> bool {
        self.wrapper.borrow().is_some()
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
        Started { sandbox: self, child: command.spawn().unwrap(), reaped: false, stdout, stderr }
    }

    /// Runs jobrun, and checks that nothing is left of the run.
    pub fn jobrun(&self, line: &str) -> Ran {
        self.start(line).finish()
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

    /// What there is of a run, on the shared engine and in the home.
    pub fn remains(&self, run: &str) -> Vec<String> {
        let work = self.record(run).join("../../work").join(run);
        let mut remains = Engine::shared().remains(run);
        remains.extend(self.cluster.iter().flat_map(|cluster| cluster.remains(run)));
        remains.extend(work.exists().then(|| work.display().to_string()));
        remains
    }
}

pub struct Started<'a> {
    sandbox: &'a Sandbox,
    child: Child,
    /// After this, its process id may be another's.
    reaped: bool,
    stdout: PathBuf,
    stderr: PathBuf,
}

fn text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}

impl Started<'_> {
    pub fn output(&self) -> String {
        text(&self.stdout)
    }

    /// Cheap, however long the output is.
    pub fn output_ends_with(&self, words: &str) -> bool {
        let file = File::open(&self.stdout).unwrap();
        let mut end = vec![0; words.len()];
        let at = file.metadata().unwrap().len().saturating_sub(words.len() as u64);
        std::os::unix::fs::FileExt::read_exact_at(&file, &mut end, at).is_ok() && end == words.as_bytes()
    }

    #[track_caller]
    pub fn wait_for(&mut self, words: &str) -> &mut Self {
        eventually(&format!("the output `{words}`"), || {
            self.reaped = self.child.try_wait().unwrap().is_some();
            let seen = self.output().contains(words);
            assert!(seen || !self.reaped, "jobrun ended without `{words}`:\n{}{}", self.output(), text(&self.stderr));
            seen
        });
        self
    }

    pub fn run_id(&self) -> Option<String> {
        self.output().replace("\x1b[0m", "").split_once("jobrun: run ").map(|(_, rest)| rest[..12].to_owned())
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    pub fn signal(&self, signal: Signal) {
        if !self.reaped {
            kill(self.pid(), signal).unwrap();
        }
    }

    pub fn signal_group(&self, signal: Signal) {
        if !self.reaped {
            killpg(self.pid(), signal).unwrap();
        }
    }

    /// As a power cut would: the watchdog gets no chance either.
    pub fn kill_with_children(&self) {
        self.signal(Signal::SIGSTOP);
        let children = Command::new("ps").args(["-o", "pid=", "--ppid", &self.pid().to_string()]).output().unwrap();
        // The watchdog leads the group that all helper programs are in.
        for child in String::from_utf8_lossy(&children.stdout).split_whitespace() {
            killpg(Pid::from_raw(child.parse().unwrap()), Signal::SIGKILL).ok();
        }
        self.signal(Signal::SIGKILL);
    }

    /// Waits for the end, and leaves it to the caller to look at what remains.
    pub fn wait(mut self) -> Ran {
        eventually("jobrun's end", || self.child.try_wait().unwrap().is_some());
        let run = self.run_id().unwrap_or_default();
        Ran {
            code: self.child.wait().unwrap().code(),
            stdout: self.output(),
            stderr: text(&self.stderr),
            result: self.sandbox.result(&run),
            record: self.sandbox.record(&run),
            run,
        }
    }

    pub fn finish(self) -> Ran {
        let sandbox = self.sandbox;
        let ran = self.wait();
        // On a busy machine a cancelled run keeps its deadline, and the watchdog does the rest.
        // A cluster removes a deleted Job's pod in its own time.
        if ran.stdout.contains("cleanup goes on in the background") || ran.stdout.contains("cluster: Kubernetes") {
            eventually("the cleanup", || sandbox.remains(&ran.run).is_empty());
        } else if !ran.run.is_empty() {
            assert_eq!(sandbox.remains(&ran.run), [""; 0], "{ran}");
        }
        ran
    }
}

impl Drop for Started<'_> {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub run: String,
    pub record: PathBuf,
    pub result: Value,
}

impl std::fmt::Display for Ran {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let tail = &self.stdout[self.stdout.floor_char_boundary(self.stdout.len().saturating_sub(6000))..];
        write!(f, "\nexit code {:?}\n--- stdout\n{tail}--- stderr\n{}", self.code, self.stderr)
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    /// `reason` is a part of the result's.
    #[track_caller]
    pub fn ends(&self, status: &str, code: i32, reason: &str) -> &Self {
        self.exits(code);
        assert_eq!((self.result["status"].as_str(), &self.result["exit_code"]), (Some(status), &code.into()), "{self}");
        assert!(self.result["reason"].as_str().unwrap_or_default().contains(reason), "not for `{reason}`: {self}");
        self
    }

    #[track_caller]
    pub fn passes(&self) -> &Self {
        self.ends("passed", 0, "")
    }

    #[track_caller]
    pub fn faults(&self, kind: &str, reason: &str) -> &Self {
        self.ends("fault", 125, reason);
        assert_eq!(self.result["fault"], kind, "{self}");
        self
    }

    /// Exit code 2, with no run.
    #[track_caller]
    pub fn is_refused(&self, words: &str) -> &Self {
        assert!(
            self.code == Some(2) && self.stderr.contains(words) && self.run.is_empty(),
            "not refused for `{words}`: {self}"
        );
        self
    }

    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.stdout.contains(words), "no `{words}` in: {self}");
        self
    }

    #[track_caller]
    pub fn never_says(&self, words: &str) -> &Self {
        assert!(!self.stdout.contains(words) && !self.stderr.contains(words), "`{words}` in: {self}");
        self
    }

    pub fn statuses(&self) -> Vec<&str> {
        self.result["phases"].as_array().unwrap().iter().map(|phase| phase["status"].as_str().unwrap()).collect()
    }

    pub fn log(&self) -> Vec<u8> {
        fs::read(self.record.join("log")).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.exits(0).stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}
