//! Basics that know nothing of jobs: checked values, files, HTTP, masking, and the error for bad input.

pub mod blocking;
pub mod environment;
pub mod errors;
pub mod files;
pub mod from_text;
pub mod http;
pub mod invalid;
pub mod limited_thread;
pub mod mask;
pub mod mask_commands;
pub mod name_patterns;
pub mod names;
pub mod origin;
pub mod overwrite_secrets;
pub mod path_pattern;
pub mod processes;
pub mod proxy;
pub mod retry;
pub mod s3;
#[cfg(test)]
pub mod testing;
pub mod text;
pub mod units;
pub mod user_files;
pub mod worker;
pub mod wrap_variables;
