//! What every run has, whether its work is a job or a wrapped command: a record, a journal, a watchdog and a cleanup.

mod backend;
pub mod board;
mod cancel_pipe;
mod cleanup;
mod history;
mod journal;
mod leftovers;
mod life;
mod pid_namespace;
mod processes;
mod supervised;
mod supervisor;
mod watchdog;

pub use backend::{Backend, RunListing, connect_briefly, runs_on_board};
pub use cancel_pipe::send_cancel;
pub use cleanup::{Cleanup, Swept};
pub use history::RunHistory;
pub use journal::{Address, Journal, Made};
pub use leftovers::{Leftovers, PIN_REPOSITORY, new_wrap_label, run_in_wrap_label};
pub use life::{Run, RunEnd, RunSettings, catch_panic};
pub use processes::{Left, WATCHDOG_NAME, end, find, is_watchdog, marked};
pub use supervised::{Fallback, Supervised};
pub use supervisor::{CommandLine, LAST_MOMENT, Order, SUPERVISOR_NAME, supervise};
pub use watchdog::{Guard, clean_up_after, is_needed};
