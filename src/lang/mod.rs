//! The small languages inside job files: YAML, `${{ }}` expressions and `docker run` flags.

pub mod docker_flags;
pub mod expr;
pub mod yaml;
