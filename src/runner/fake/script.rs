//! Acts out scripts, and answers as `phase.sh` would.
//!
//! A script is a list of these commands, with `;` between them. `$NAME` is a variable of the phase.
//!
//! | Command | Does |
//! |---|---|
//! | `echo WORD...` | Writes to the log and the journal |
//! | `sleep SECONDS`, `exit CODE` | As in a shell |
//! | `if A B COMMAND` | Runs the command if A is B. `$RUNNER` is the runner's name, and `$TRY` counts from 1. |
//! | `export NAME=VALUE`, `output NAME=VALUE` | Writes to `$JOBRUN_ENV` or `$JOBRUN_OUTPUT` |
//! | `write FILE WORD`, `read NAME FILE` | Writes a file in the workspace; puts a file into a variable, or `(missing)` |
//! | `improvise` | Runs the commands that the machine's [`Improviser`] gives |
//! | `break-cards` | Makes the script's cards fail their check |
//! | `check-cards` | Fails if one of the script's cards is broken |
//! | `lose-runner` | Makes the machine go away |
//! | `ignore-stop` | Makes the script impossible to end |

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use futures::{FutureExt, StreamExt, channel::mpsc};
use tokio::{
    io::{AsyncBufReadExt, BufReader, DuplexStream},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::FakeMachine;
use crate::{
    cards::CardId,
    model::{Fault, FaultKind, Loss},
    plan::RunnerPlan,
    runner::contract::{ExecContext, ExecUser, Executor},
    shell::{Chunk, Mark, Process, Stopping, Terminal},
};

const KILLED_BY_TERM: u8 = 128 + 15;

/// A workspace: the text of each file, by its name.
pub type Files = BTreeMap<String, String>;
/// Gives the commands that `improvise` stands for, from the script's variables and the workspace.
pub type Improviser = Arc<dyn Fn(&HashMap<String, String>, &Files) -> String + Send + Sync>;

#[derive(Clone)]
pub struct FakeExecutor {
    pub machine: FakeMachine,
    runner: String,
    runner_plan: Arc<RunnerPlan>,
    loss: Loss,
    /// By mark, what stops each script that is running. None for one that cannot be stopped.
    running: Arc<Mutex<HashMap<String, Option<CancellationToken>>>>,
    /// When the job would end by itself.
    deadline: Arc<Mutex<Option<Instant>>>,
    files: Arc<Mutex<Files>>,
}

/// One script while it runs.
struct FakeScript {
    executor: FakeExecutor,
    mark: String,
    variables: HashMap<String, String>,
    output: mpsc::UnboundedSender<Chunk>,
    env_file: String,
    output_file: String,
}

impl FakeExecutor {
    pub fn new(runner: &str, machine: FakeMachine, runner_plan: Arc<RunnerPlan>, loss: Loss, files: Files) -> Self {
        let files = Arc::new(Mutex::new(files));
        Self {
            machine,
            runner: runner.into(),
            runner_plan,
            loss,
            running: Arc::default(),
            deadline: Arc::default(),
            files,
        }
    }

    pub fn assert_nothing_runs(&self) {
        assert!(self.running.lock().unwrap().is_empty(), "a script runs while the cards change");
    }

    /// For `describe_files.sh` and `pack_export.sh`. In place of a tar, it gives a line for each file.
    fn answer_about_files(&self, inputs: &HashMap<String, String>) -> Option<String> {
        let marker = format!("\x01{}", inputs.get("delimiter")?);
        let files = self.files.lock().unwrap();
        if inputs.contains_key("reports") {
            return Some(format!("{files:?}{marker}"));
        }
        let paths = shlex::split(inputs.get("patterns")?)?;
        let packed = files.iter().filter(|(name, _)| paths.iter().any(|path| name.starts_with(path)));
        Some(packed.map(|(name, word)| format!("{name} {word}\n")).collect::<String>() + &format!("{marker}0 {marker}"))
    }

    async fn serve(self, stdin: DuplexStream, output: mpsc::UnboundedSender<Chunk>) {
        let Some(inputs) = read_inputs(stdin).await else { return };
        if !inputs.contains_key("script") {
            if let Some(answer) = self.answer_about_files(&inputs) {
                output.unbounded_send(Chunk::Stdout(answer.into())).ok();
            }
            return;
        }
        let stop = CancellationToken::new();
        self.running.lock().unwrap().insert(inputs["mark"].clone(), Some(stop.clone()));
        let mut script = FakeScript::new(self.clone(), &inputs, output.clone());
        let text = inputs["script"].rsplit("prelude'; ").next().unwrap();
        let code = stop.run_until_cancelled(script.run(text)).await.unwrap_or(KILLED_BY_TERM);
        self.running.lock().unwrap().remove(&inputs["mark"]);
        let deadline = self.deadline.lock().unwrap().expect("a job gets a deadline before any script runs");
        assert!(Instant::now() < deadline, "the job would have ended by itself while a script ran");

        let marker = format!("\x01{}", inputs["delimiter"]);
        let fields = ["", &code.to_string(), "0", "0", "0", "", &script.env_file, "", &script.output_file, ""];
        output.unbounded_send(Chunk::Stdout(marker.clone().into())).ok();
        output.unbounded_send(Chunk::Stderr((fields.join(&marker) + &marker).into())).ok();
    }
}

/// The `jr_NAME=VALUE` at the start of a program, by name.
async fn read_inputs(stdin: DuplexStream) -> Option<HashMap<String, String>> {
    let mut stdin = BufReader::new(stdin);
    let mut program = String::new();
    while !program.ends_with("\nexit\n}\n") {
        if stdin.read_line(&mut program).await.ok()? == 0 {
            return None;
        }
    }
    let mut inputs = HashMap::new();
    for word in shlex::Shlex::new(&program) {
        if let Some((name, value)) = word.strip_prefix("jr_").and_then(|word| word.split_once('=')) {
            inputs.entry(name.to_owned()).or_insert(value.to_owned());
        }
    }
    Some(inputs)
}

impl FakeScript {
    fn new(executor: FakeExecutor, inputs: &HashMap<String, String>, output: mpsc::UnboundedSender<Chunk>) -> Self {
        let pairs = shlex::split(&inputs["env"]).unwrap();
        let pairs = pairs.iter().map(|pair| pair.split_once('=').unwrap());
        let of_container = executor.runner_plan.container.options.env.iter();
        let of_container = of_container.filter_map(|(name, value)| Some((name.as_str(), value.as_deref()?)));
        let mut variables: HashMap<_, _> =
            of_container.chain(pairs).map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let item = variables.get("JOBRUN_ITEM").cloned().unwrap_or_default();
        let key = (inputs["script"].clone(), item);
        let tries =
            *executor.machine.state.lock().unwrap().runs.entry(key).and_modify(|tries| *tries += 1).or_insert(1);
        variables.extend([("TRY".into(), tries.to_string()), ("RUNNER".into(), executor.runner.clone())]);
        let mark = inputs["mark"].clone();
        Self { executor, mark, variables, output, env_file: String::new(), output_file: String::new() }
    }

    async fn run(&mut self, text: &str) -> u8 {
        for command in text.split(';') {
            let expand = |word: &str| match word.strip_prefix('$') {
                Some(name) => self.variables.get(name).cloned().unwrap_or("(unset)".into()),
                None => word.to_owned(),
            };
            let words: Vec<String> = command.split_whitespace().map(expand).collect();
            if let Some(code) = self.run_command(&Vec::from_iter(words.iter().map(String::as_str))).await {
                return code;
            }
        }
        0
    }

    /// Gives the exit code, if the command ends the script.
    async fn run_command(&mut self, words: &[&str]) -> Option<u8> {
        let machine = &self.executor.machine;
        match *words {
            ["if", a, b, ref command @ ..] if a == b => return Box::pin(self.run_command(command)).await,
            ["if", ..] => {}
            ["exit", code] => return Some(code.parse().unwrap()),
            ["sleep", seconds] => sleep(Duration::from_secs(seconds.parse().unwrap())).await,
            ["echo", ref words @ ..] => {
                machine.write_down(words.join(" ").trim_end());
                self.output.unbounded_send(Chunk::Stdout(format!("{}\n", words.join(" ")).into())).ok();
            }
            ["export", pair] => self.env_file += &format!("{pair}\n"),
            ["output", pair] => self.output_file += &format!("{pair}\n"),
            ["write", file, word] => _ = self.executor.files.lock().unwrap().insert(file.into(), word.into()),
            ["read", name, file] => {
                let word = self.executor.files.lock().unwrap().get(file).cloned();
                self.variables.insert(name.into(), word.unwrap_or("(missing)".into()));
            }
            ["improvise", ..] => {
                let commands =
                    machine.improviser.as_ref().unwrap()(&self.variables, &self.executor.files.lock().unwrap());
                return Some(Box::pin(self.run(&commands)).await);
            }
            ["break-cards"] => self.cards().for_each(|id| machine.break_card(id)),
            ["check-cards"] => {
                return self.cards().any(|id| machine.state.lock().unwrap().broken.contains(&id)).then_some(3);
            }
            ["lose-runner"] => {
                self.executor.loss.declare(FaultKind::Engine.because("the machine went away").into());
                std::future::pending().await
            }
            ["ignore-stop"] => _ = self.executor.running.lock().unwrap().insert(self.mark.clone(), None),
            _ => panic!("the fake shell does not know {words:?}"),
        }
        None
    }

    fn cards(&self) -> impl Iterator<Item = CardId> {
        self.variables["JOBRUN_DEVICES"].split_terminator(',').map(|id| id.parse().unwrap())
    }
}

#[async_trait]
impl Executor for FakeExecutor {
    fn workspace(&self) -> &str {
        &self.runner_plan.container.workdir
    }

    fn is_host_path(&self, _: &str) -> bool {
        false
    }

    async fn exec_context(&self, user: Option<&str>) -> Result<ExecContext, Fault> {
        Ok(ExecContext {
            who: ExecUser::Named(user.map(str::to_owned)),
            uid: 0,
            workspace: self.workspace().into(),
            workdir: self.workspace().into(),
            control: "/control".into(),
            sh: "sh".into(),
            bash: None,
            caches: Vec::new(),
            env: Default::default(),
            in_container: true,
        })
    }

    async fn shell(&self, _: &ExecUser, _: Option<Mark>) -> Result<Process, Fault> {
        let (stdin, shells_end) = tokio::io::duplex(1 << 20);
        let (sender, output) = mpsc::unbounded();
        tokio::spawn(self.clone().serve(shells_end, sender));
        Ok(Process { stdin: Box::pin(stdin), output: output.boxed(), exit_code: std::future::ready(None).boxed() })
    }

    async fn terminal(&self, _: &ExecContext, _: &str) -> Result<Terminal, Fault> {
        Err(FaultKind::Engine.because("the fake runner has no terminal"))
    }

    async fn stop(&self, _: &ExecContext, mark: Mark, how: Stopping) -> Result<(), Fault> {
        self.machine.write_down("stop");
        let stop = self.running.lock().unwrap().get(&mark.to_string()).cloned();
        if let Some(None) = stop {
            sleep(how.grace).await;
            return Err(FaultKind::Engine.because("some of the phase's processes could not be ended"));
        }
        stop.flatten().inspect(|stop| stop.cancel());
        Ok(())
    }

    async fn set_deadline(&self, from_now: Duration) {
        let now = Instant::now();
        let earlier = self.deadline.lock().unwrap().replace(now + from_now);
        assert!(earlier.is_none_or(|earlier| now < earlier), "the job would have ended by itself before this");
    }
}
