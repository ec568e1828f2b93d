//! The types that all layers above share: how a run ends, its result, its events and its limits.

pub mod cancel;
mod changed;
mod clock;
mod event;
mod interrupts;
mod limits;
mod listener;
mod message;
mod outcome;
mod output_search;
mod result;
mod shard;
mod stats;
mod tail;

pub use changed::Changed;
pub use clock::{Clock, FOR_EVER, Grace};
pub use event::{Awaited, CardChange, Event, ImageEvent, SkipCause, SourceEvent, WantedCards};
pub use interrupts::{Interrupts, Loss, Trouble, silence, until_failure};
pub use limits::Limits;
pub use listener::{Events, Listener, NoListener, Output};
pub use message::{Inbox, Message};
pub use outcome::{EXIT_FAULT, EXIT_USAGE, Fault, FaultKind, Outcome, Status, is_verdict_code, signal_behind};
pub use output_search::OutputSearch;
pub use result::{
    AttemptResult, CardFault, Coverage, ExportResult, FailedTest, Finding, ItemResult, Label, LeaseResult, PhaseResult,
    RunResult, Subject, Tested, Tests, TryResult, WholeList, title_of,
};
pub use shard::Shard;
pub use stats::{CardStats, FlakyTest, HoldStats, LostCardTime, Period, RunnerStats, SlowTest, Stats, WaitStats};
pub use tail::{Tail, as_shown};
