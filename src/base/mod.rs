//! Basics that know nothing of jobs: checked values, files, HTTP, masking, and the error for bad input.

pub mod blocking;
pub mod environment;
pub mod files;
pub mod from_text;
pub mod http;
pub mod input;
pub mod limited_thread;
pub mod mask;
pub mod names;
pub mod patterns;
pub mod processes;
pub mod retry;
#[cfg(test)]
pub mod testing;
pub mod text;
pub mod units;
