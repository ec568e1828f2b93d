//! All that a run has to say. Its log, its console output and its result are made from these.
//!
//! An event holds facts, and `report/` has the words for them. A script's output is masked before it
//! becomes an event. Other text is masked by whoever shows or stores it.

use std::{collections::HashMap, path::PathBuf, time::Duration};

use bytes::Bytes;

use super::{
    outcome::{Outcome, Status},
    result::{AttemptResult, ExportResult, Finding, PhaseResult, RunResult, Subject, Tested, Tests, WholeList},
    shard::Shard,
};

#[derive(Debug, Clone)]
pub enum Event {
    RunStarted {
        run: String,
        title: String,
        /// Where the job file is.
        origin: String,
    },
    LogOpened {
        path: PathBuf,
    },
    /// GitHub has told all that the run needs to know about the change.
    ChangeKnown {
        sha: Option<String>,
        base: Option<String>,
        /// Text that whoever opened the pull request chose.
        outside_text: Vec<String>,
    },
    /// A runner is not tried, since it cannot run this job.
    RunnerSkipped {
        reason: String,
    },
    AttemptStarted {
        runner: String,
        /// Why this one, if a pool had others.
        reason: Option<String>,
    },
    AttemptEnded {
        result: AttemptResult,
        /// The runner that the job falls back to.
        next_runner: Option<String>,
    },
    Source {
        name: String,
        event: SourceEvent,
    },
    Image(ImageEvent),
    /// The job has a place to run in. Its phases now replace those of earlier attempts.
    JobStarted {
        /// Those that it holds already.
        cards: Vec<u32>,
    },
    /// It is sent before the phases, and again after them.
    TestedKnown(Tested),
    /// A source has changed under the phases, or could not be checked. So their results say nothing about any code.
    TestedUnknown,
    /// How far a download or a pull has come, in bytes.
    Progress {
        what: String,
        done: u64,
        total: Option<u64>,
    },
    /// Repeated for as long as the run waits.
    Waiting {
        what: Awaited,
        so_far: Duration,
    },
    /// What keeps the run from its cards has changed.
    QueueChanged {
        wanted: WantedCards,
        obstacles: Vec<String>,
    },
    /// The run's ticket has lapsed, so it queues again.
    PlaceInQueueLost,
    /// A card that no run holds was not taken.
    CardSkipped {
        card: u32,
        cause: SkipCause,
        detail: String,
    },
    /// The run has left a queue for cards, with or without them.
    CardWaitEnded {
        waited: Duration,
    },
    LeaseTaken {
        kind: String,
        cards: Vec<u32>,
        waited: Duration,
    },
    /// These leased cards failed their check, so the run looks for others.
    CardCheckFailed {
        cards: Vec<u32>,
        why: String,
    },
    /// Several items in a row have failed on these cards, so one of them is tried on others.
    CardSuspected {
        cards: Vec<u32>,
    },
    /// These cards went bad under the job, which uses them no more.
    CardsSetAside {
        kind: String,
        cards: Vec<u32>,
        why: String,
    },
    /// A second card became unhealthy under a list of items, so the rest of the list was not run.
    SeveralCardsLost {
        phase: String,
        items_left: usize,
    },
    /// After a failure, the vendor's tool or the kind's check gave no answer.
    HealthUnknown {
        waited: Duration,
    },
    /// What the vendor's tool says of the leased cards. It stands for the time since the last sample.
    CardsSampled {
        in_use: Vec<u32>,
        idle: Vec<u32>,
        period: Duration,
    },
    LeaseReturned {
        cards: Vec<u32>,
        /// When it was taken, in seconds from the run's start.
        start: f64,
        held: Duration,
    },
    /// Earlier phases left these processes running, and jobrun has ended them. They are masked.
    LeftProcessesEnded {
        change: CardChange,
        processes: Vec<String>,
    },
    /// One group of tests that the change affects.
    Affected {
        suite: String,
        variant: String,
        test: Vec<String>,
        build: Vec<String>,
    },
    NothingAffected,
    PhaseStarted {
        name: String,
    },
    /// What a script wrote, in pieces that are neither lines nor whole characters.
    Output(Bytes),
    /// A script has asked to hide this value, which is as it wrote it. Only a CI agent may be told.
    MaskAdded(String),
    /// The Markdown that a script wrote to `$JOBRUN_SUMMARY`.
    SummaryWritten(String),
    /// What the processes of a script that has timed out were doing comes next, as output.
    HangExplained {
        /// False if jobrun could not wait for all stacks.
        is_complete: bool,
    },
    /// A script went wrong, and will run again as attempt number `attempt`.
    Retrying {
        outcome: Outcome,
        attempt: u32,
        attempts: u32,
        delay: Duration,
    },
    /// The run has only `own` items of the phase's list.
    ListDivided {
        shard: Shard,
        own: usize,
        whole: WholeList,
    },
    /// This many items of the phase that comes next do not run, since they have passed already.
    ItemsReused {
        count: usize,
    },
    ItemStarted {
        title: String,
        cards: Vec<u32>,
    },
    /// An item has a log from now until its [`Self::ItemEnded`]. Its name is masked.
    ItemLogOpened {
        name: String,
        /// Where its output is kept aside, if it runs beside others.
        spool: Option<PathBuf>,
    },
    /// What an item wrote was kept aside while it ran, and comes next.
    ItemLogStarted {
        title: String,
    },
    ItemEnded {
        /// As in [`Self::ItemLogOpened`].
        name: String,
        title: String,
        /// Its reason does not repeat the title.
        outcome: Outcome,
        attempts: u32,
        took: Duration,
    },
    /// A phase went wrong, or could not start.
    PhaseFailed {
        outcome: Outcome,
    },
    PhaseEnded {
        name: String,
        status: Status,
        took: Duration,
    },
    /// A phase's entry in the result. It also comes for a phase that did not run.
    PhaseConcluded(Box<PhaseResult>),
    TestsCounted(Tests),
    /// What the history says about the run's failures.
    FailuresLabelled {
        /// The branch that they were compared with.
        base: Option<String>,
        /// By masked names.
        findings: HashMap<Subject, Finding>,
    },
    ArtifactSaved {
        name: String,
    },
    ArtifactsCollected {
        count: usize,
        directory: PathBuf,
    },
    Exporting {
        name: String,
        to: String,
    },
    /// It comes only once all of the job's exports are published.
    Exported {
        name: String,
        result: ExportResult,
        took: Duration,
    },
    Published {
        link: String,
    },
    Finished {
        result: Box<RunResult>,
        /// The Markdown that the phases wrote.
        summary: String,
        log: PathBuf,
    },
    /// For a client of a wrapped command: what it waits for, or why it gets something other than it asked for.
    ClientTold(String),
    /// A wrapped command has failed with this code. It stays the run's, even if the machine is to blame.
    CommandFailed {
        code: u8,
    },
    /// The watchdog does the rest of the cleanup.
    CleanupDeferred,
    /// A remark that only a person has use for, such as how one runner went about its work.
    Note(String),
    /// Something went wrong that does not end the run. The result lists these.
    Warning(String),
}

#[derive(Debug, Clone)]
pub enum SourceEvent {
    /// Another run is fetching the same source.
    Locked,
    Fetching {
        location: String,
    },
    Retrying {
        why: String,
        pause: Duration,
    },
    /// One location did not have it, and there is another.
    LocationFailed {
        why: String,
    },
    NotThereYet {
        timeout: Duration,
    },
    /// A directory's `.git` is only a file that says where its repository is.
    RepositoryIsElsewhere,
    /// An optional source does not exist.
    Absent,
    Fetched {
        content: String,
        took: Duration,
    },
}

#[derive(Debug, Clone)]
pub enum ImageEvent {
    Pulling { image: String },
    LayerPulled { layer: String },
    Retrying { why: String },
    Pulled { took: Duration },
    UpToDate { tag: String },
    Building { name: String, context: String },
    Built { took: Duration },
}

#[derive(Debug, Clone)]
pub enum Awaited {
    Cards { wanted: WantedCards, runs_ahead: usize },
    Source { name: String },
    Pod,
}

#[derive(Debug, Clone)]
pub struct WantedCards {
    pub kind: String,
    /// A number, or `all`.
    pub count: String,
}

#[derive(Debug, Clone, Copy)]
pub enum SkipCause {
    Unhealthy,
    /// Something other than jobrun uses it, and the job took another.
    Busy,
    /// The same, for a job that wants all cards and so has one fewer.
    BusyButWanted,
}

/// What a job does with its cards between two phases.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CardChange {
    Take,
    GiveBack,
}
