//! The shell programs that jobrun runs beside a job's phases.
//!
//! They are POSIX sh, and get by on builtins where they can, since an image may hold little else.
//! A program reaches its shell on stdin with its inputs as quoted assignments, so that no value is
//! ever on a command line or in anything that the engine stores.

mod ask;
mod identity;
mod mark;
mod process;
mod program;
mod reply;
pub mod scripts;

pub use ask::{LocalShell, Shell};
pub use identity::Identity;
pub use mark::Mark;
pub use process::{Chunk, KEEP_ALIVE, Process, Terminal, WindowSize, first_line};
pub use program::{Program, Stopping, deadline_line, quote, quote_if_needed};
pub use reply::{Delimiter, Piece, Reply, ReplyError};
