//! The supervisor and the watchdog. A run starts them as copies of jobrun that have another name.

use std::{ffi::OsString, process::ExitCode};

use super::process;
use crate::{
    base::http::cryptography,
    run::{SUPERVISOR_NAME, WATCHDOG_NAME, clean_up_after, is_needed, supervise},
};

/// None if this process is neither.
pub fn run(words: &[OsString]) -> Option<ExitCode> {
    let [name, argument] = words else { return None };
    let argument = argument.to_str()?;
    let is_done = match name.to_str()? {
        SUPERVISOR_NAME => supervise(argument.parse().ok()?).is_ok(),
        WATCHDOG_NAME => !is_needed() || clean_up(argument).is_some(),
        _ => return None,
    };
    Some(if is_done { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn clean_up(run: &str) -> Option<()> {
    cryptography().install_default().ok();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
    let done = runtime.block_on(clean_up_after(run, process::environment()));
    runtime.shutdown_background();
    done
}
