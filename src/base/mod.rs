//! Basics that know nothing of jobs: checked values, files, HTTP, masking, and the error for bad input.

mod blocking;
mod environment;
pub mod files;
mod from_text;
pub mod http;
mod input;
mod limited_thread;
mod mask;
mod names;
mod patterns;
pub mod processes;
pub mod raw;
mod retry;
#[cfg(test)]
pub mod testing;
pub mod text;

pub use blocking::{Worker, blocking};
pub use environment::{Account, Environment, TOKEN_VARIABLES, USUAL_UMASK};
pub use from_text::{
    BOOL_SPELLINGS, FromText, Size, keyword, parse_bool, parse_duration, parse_size, seconds, show_count,
    show_duration, show_seconds, show_size,
};
pub use input::{Document, Invalid, MAX_BYTES, Origin, Span, nearest, read_text};
pub use limited_thread::ThreadLimits;
pub use mask::{
    Masker, Secrets,
    commands::{MaskCommands, unescape},
    overwrite::SecretOverwriter,
};
pub use names::{
    ABOUT_LABEL, ANNOUNCEMENT_LABEL, BEGAN_LABEL, CLAIM_LABEL, GROUP_LABEL, Identifier, Label, ROLE_LABEL, RUN_LABEL,
    Repo, Sha, Sha256, Subpath, WRAP_LABEL,
};
pub use patterns::{NamePatterns, PathPattern, is_literal};
pub use retry::{Backoff, retrying};
