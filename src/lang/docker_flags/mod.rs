//! `docker run` flags, read the way the `docker` command reads them.
//!
//! The result is plain data in the Engine API's own spelling, so any runner can inspect it and the
//! Docker runner can send it as it is.

mod flags;
mod mounts;
mod options;
mod values;

pub use flags::{Flag, Support, leading_flags, support};
pub use mounts::{Bind, without_dots};
pub use options::{Device, DeviceRequest, Given, HostOptions, RunOptions};
