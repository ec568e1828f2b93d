//! A job and what happens to its project, made from a seed.

use std::fmt;

use fastrand::Rng;

/// The names of the items. The first would match the second if it were taken for a glob.
pub const NAMES: [&str; 5] = ["t[ab]", "ta", "tb", "tc", "td"];

#[derive(Debug, Clone, PartialEq)]
pub struct Case {
    pub job: JobShape,
    pub steps: Vec<Move>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct JobShape {
    pub code_from: CodeFrom,
    pub packing: Packing,
    pub strictness_from: StrictnessFrom,
    pub attempts: u32,
    pub has_quarantine: bool,
    /// Whether a list with the same names comes before the tests.
    pub has_first_list: bool,
    /// The `when` of a later phase that checks the items' files.
    pub later_check: Option<&'static str>,
    pub has_export: bool,
    /// Whether the two runners are a pool.
    pub has_pool: bool,
    pub max_failures: Option<usize>,
    /// Whether the two machines publish to one directory.
    pub publishes: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CodeFrom {
    /// A source whose location has the commit in it.
    Commit,
    /// A source that has whatever is in the working directory. Runs name no commit.
    File,
    /// A real git checkout. Runs name a commit, which it may or may not have.
    Checkout,
    /// No source: the scripts see the working directory. Runs name no commit.
    Mount,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Packing {
    OneByOne,
    SideBySide,
    OneForEachCard,
    /// The first item needs both of the job's two cards.
    MixedSizes,
}

/// The input that makes [`Behaviour::FailsIfStrict`] fail.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum StrictnessFrom {
    Flag,
    Parameter,
    ChangedFiles,
    Secret,
    EnvFile,
    RunnerOptions,
    /// The options of the second runner, always, and never those of the first.
    SecondRunner,
    EarlierOutput,
    EarlierVariable,
}

/// What each test does at one commit. The list has as many items as this has entries.
pub type Code = Vec<Behaviour>;

#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Behaviour {
    Passes,
    Fails,
    /// It fails its first few tries of a run, by luck.
    Flaky,
    FailsIfStrict,
    /// It passes, and builds a file that the later check rejects.
    BuildsBadFile,
    /// One by one: it passes, and leaves a file that makes the next item fail.
    BreaksNext,
    /// It needs a file that the first item makes as it ends.
    NeedsFirst,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Move {
    /// To `main`, or to a pull request. The working directory follows.
    Push(Option<u64>, Code),
    /// Changes the working directory, without a commit.
    Edit(Code),
    SetStrict(bool),
    JobRun(Call, Luck),
    /// This many shards of the last commit, one after the other. Each has the same luck.
    Shards {
        count: usize,
        skip_passed: bool,
        luck: Luck,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Call {
    /// Of the commit that was pushed this many pushes ago.
    Job { age: usize, skip_passed: bool, only_item: Option<usize> },
    /// Of the run that began this many runs ago.
    Rerun { age: usize, only_failed: bool },
    /// The same from that run's link, on the other machine.
    Link { age: usize, only_failed: bool },
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Luck {
    /// For each item, how many of its tries fail if it is flaky.
    pub flaky_tries: [u32; NAMES.len()],
    pub trouble: Option<Trouble>,
    /// The second runner has more cards, so a pool prefers it.
    pub is_second_larger: bool,
    /// A new run is started on the second machine, which has a history of its own.
    pub is_elsewhere: bool,
    pub is_store_down: bool,
}

/// It strikes on the first runner.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trouble {
    /// Everything fails on this card, which looks healthy.
    SilentlyBadCard(u32),
    /// The cards of the item with this index turn unhealthy under it.
    CardBreaksUnder(usize),
    MachineIsLostUnder(usize),
    KilledAtSecond(u64),
    CancelledAtSecond(u64),
    /// All its cards, for a few minutes.
    DrainedAtSecond(u64),
}

fn one_of<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn chance(random: &mut Rng, percent: u32) -> bool {
    random.u32(..100) < percent
}

impl Case {
    pub fn from_seed(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let job = JobShape::random(random);
        let mut code = Vec::from_iter((0..random.usize(2..=NAMES.len())).map(|_| Behaviour::random(random)));
        let mut is_strict = false;
        let mut steps = vec![Move::Push(None, code.clone())];
        for number in 0..random.usize(3..=5) {
            match random.u32(..10) {
                _ if number == 0 => {}
                0..=2 => steps
                    .push(Move::Push(one_of(random, &[None, Some(1), Some(1), Some(2)]), change(&mut code, random))),
                3 => steps.push(Move::Edit(change(&mut code, random))),
                4 | 5 => {
                    is_strict = !is_strict;
                    steps.push(Move::SetStrict(is_strict));
                }
                _ => {}
            }
            let may_be_rerun = number > 0 && !matches!(steps.last(), Some(Move::Push(..)));
            steps.push(Move::JobRun(Call::random(random, &job, may_be_rerun), Luck::random(random, &job)));
        }
        if chance(random, 35) {
            let shards = Move::Shards {
                count: random.usize(2..=3),
                skip_passed: chance(random, 50),
                luck: Luck::random(random, &job),
            };
            steps.insert(random.usize(1..=steps.len()), shards);
        }
        Self { job, steps }
    }

    /// Each has one thing less.
    pub fn smaller_ones(&self) -> Vec<Self> {
        let job = self.job;
        let jobs = [
            JobShape { attempts: 1, ..job },
            JobShape { has_quarantine: false, ..job },
            JobShape { has_first_list: false, ..job },
            JobShape { later_check: None, ..job },
            JobShape { has_export: false, ..job },
            JobShape { has_pool: false, ..job },
            JobShape { max_failures: None, ..job },
            JobShape { publishes: false, ..job },
        ];
        let mut cases = Vec::from_iter(jobs.map(|job| Self { job, ..self.clone() }));
        for (index, step) in self.steps.iter().enumerate() {
            let mut replacements = Vec::from_iter(step.simpler_ones().into_iter().map(Some));
            // There must be a commit to run.
            replacements.extend((index > 0).then_some(None));
            for replacement in replacements.into_iter().rev() {
                let mut case = self.clone();
                case.steps.splice(index..=index, replacement);
                cases.push(case);
            }
        }
        cases.retain(|case| case != self);
        cases
    }
}

fn change(code: &mut Code, random: &mut Rng) -> Code {
    if chance(random, 5) {
        return Code::new();
    }
    for _ in 0..random.usize(1..=2) {
        let index = random.usize(..code.len());
        code[index] = if chance(random, 35) { Behaviour::Fails } else { Behaviour::random(random) };
    }
    code.clone()
}

impl JobShape {
    fn random(random: &mut Rng) -> Self {
        use {CodeFrom::*, Packing::*, StrictnessFrom::*};
        Self {
            // Real git is slow.
            code_from: if chance(random, 4) {
                Checkout
            } else {
                one_of(random, &[Commit, Commit, Commit, File, Mount])
            },
            packing: one_of(random, &[OneByOne, SideBySide, OneForEachCard, OneForEachCard, MixedSizes]),
            strictness_from: one_of(
                random,
                &[
                    Flag,
                    Parameter,
                    ChangedFiles,
                    Secret,
                    EnvFile,
                    RunnerOptions,
                    SecondRunner,
                    EarlierOutput,
                    EarlierVariable,
                ],
            ),
            attempts: one_of(random, &[1, 1, 2]),
            has_quarantine: chance(random, 60),
            has_first_list: chance(random, 15),
            later_check: one_of(random, &[None, None, None, None, Some("success"), Some("always")]),
            has_export: chance(random, 25),
            has_pool: chance(random, 50),
            max_failures: one_of(random, &[None, None, None, Some(1), Some(1), Some(2)]),
            publishes: chance(random, 50),
        }
    }
}

impl Behaviour {
    fn random(random: &mut Rng) -> Self {
        use Behaviour::*;
        one_of(
            random,
            &[
                Passes,
                Passes,
                Passes,
                Flaky,
                Flaky,
                FailsIfStrict,
                FailsIfStrict,
                BuildsBadFile,
                BreaksNext,
                NeedsFirst,
            ],
        )
    }
}

impl Move {
    fn simpler_ones(&self) -> Vec<Self> {
        let simpler = |code: &Code| {
            let with_pass = |index| [&code[..index], &[Behaviour::Passes], &code[index + 1..]].concat();
            Vec::from_iter((0..code.len()).map(with_pass).chain(code.split_last().map(|(_, rest)| rest.to_vec())))
        };
        match self {
            Self::Push(pr, code) => simpler(code).into_iter().map(|code| Self::Push(*pr, code)).collect(),
            Self::Edit(code) => simpler(code).into_iter().map(Self::Edit).collect(),
            Self::SetStrict(_) => Vec::new(),
            Self::JobRun(call, luck) => luck.simpler_ones().map(|luck| Self::JobRun(*call, luck)).to_vec(),
            &Self::Shards { count, skip_passed, luck } => {
                luck.simpler_ones().map(|luck| Self::Shards { count, skip_passed, luck }).to_vec()
            }
        }
    }
}

impl Call {
    fn random(random: &mut Rng, job: &JobShape, may_be_rerun: bool) -> Self {
        let age = one_of(random, &[0, 0, 0, 0, 1]);
        if may_be_rerun && chance(random, 40) {
            return Self::Rerun { age, only_failed: chance(random, 85) };
        }
        if may_be_rerun && job.publishes && chance(random, 40) {
            return Self::Link { age, only_failed: chance(random, 85) };
        }
        Self::Job { age, skip_passed: chance(random, 50), only_item: chance(random, 8).then(|| random.usize(1..3)) }
    }
}

impl Luck {
    fn simpler_ones(self) -> [Self; 2] {
        [Self { trouble: None, ..self }, Self { trouble: self.trouble, ..Self::default() }]
    }

    fn random(random: &mut Rng, job: &JobShape) -> Self {
        let trouble = match random.u32(..100) {
            0..10 => Some(Trouble::SilentlyBadCard(random.u32(..2))),
            10..16 => Some(Trouble::CardBreaksUnder(random.usize(..3))),
            16..28 => Some(Trouble::MachineIsLostUnder(random.usize(..4))),
            28..32 => Some(Trouble::KilledAtSecond(random.u64(1..40))),
            32..36 => Some(Trouble::CancelledAtSecond(random.u64(1..40))),
            36..48 => Some(Trouble::DrainedAtSecond(random.u64(..3))),
            _ => None,
        };
        Self {
            flaky_tries: NAMES.map(|_| one_of(random, &[0, 0, 1, 1, 2])),
            trouble,
            is_second_larger: chance(random, 40),
            is_elsewhere: job.publishes && chance(random, 35),
            is_store_down: chance(random, 15),
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:?}\n\n{}", self.job, self.job.text())?;
        self.steps.iter().enumerate().try_for_each(|(index, step)| writeln!(f, "step {index}: {step:?}"))
    }
}
