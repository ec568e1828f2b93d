//! Reads what this process has inherited.

use std::{env, sync::Arc};

use nix::{
    sys::stat::{Mode, umask},
    unistd::{User, getgid, gethostname, getuid},
};

use crate::base::{
    environment::{Account, Environment, USUAL_UMASK},
    local_files::DiskFiles,
};

/// Gives the one that was set before.
#[allow(clippy::useless_conversion, reason = "a mode is narrower on other systems")]
pub fn set_umask(mask: u32) -> u32 {
    umask(Mode::from_bits_truncate(mask as _)).bits().into()
}

pub fn environment() -> Environment {
    // It can be read only by setting it.
    let umask = set_umask(USUAL_UMASK);
    set_umask(umask);
    let account = Account {
        uid: getuid().as_raw(),
        gid: getgid().as_raw(),
        name: User::from_uid(getuid()).ok().flatten().map(|user| user.name),
        hostname: gethostname().unwrap_or_default().display().to_string(),
    };
    Environment {
        variables: Arc::new(env::vars_os().collect()),
        // If the folder was deleted, each relative path fails when it is used.
        working_directory: env::current_dir().unwrap_or(".".into()),
        home_directory: env::home_dir(),
        account,
        umask,
        program: env::current_exe().unwrap_or("jobrun".into()),
        files: Arc::new(DiskFiles),
    }
}
