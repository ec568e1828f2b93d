//! What every run has, whether its work is a job or a wrapped command: a record, a journal, a watchdog and a cleanup.

mod backend;
mod cancel_pipe;
mod history;
mod leftovers;
pub mod panics;
mod resources;
pub mod sweep;
mod watchdog;

pub use backend::{Address, AttemptMarker, BackendAdmin, RunListing, markers_in};
pub use cancel_pipe::send_cancel;
pub use history::RunHistory;
pub use resources::{NewRun, RunResources};
pub use watchdog::WatchdogArguments;
