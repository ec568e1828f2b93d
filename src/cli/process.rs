//! Reads what this process has inherited.

use std::{env, path::Path, sync::Arc};

use nix::{
    sys::{
        resource::{Resource, getrlimit, setrlimit},
        stat::{Mode, umask},
    },
    unistd::{User, getgid, gethostname, getuid},
};

use crate::{
    base::{Account, Environment, USUAL_UMASK},
    wrap::variables::WrapVariables,
};

/// Gives the one that was set before.
#[allow(clippy::useless_conversion, reason = "a mode is narrower on other systems")]
pub fn set_umask(mask: u32) -> u32 {
    umask(Mode::from_bits_truncate(mask as _)).bits().into()
}

/// A matrix, or many items side by side, needs more open files than the usual soft limit allows.
pub fn allow_more_open_files() {
    // Some programs close every possible file before they start another, and `host` phases inherit this.
    const ENOUGH: u64 = 8192;
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        setrlimit(Resource::RLIMIT_NOFILE, soft.max(ENOUGH).min(hard), hard).ok();
    }
}

/// Under `jobrun wrap`, it is the one that a process outside would have.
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
    let program = env::current_exe().unwrap_or("jobrun".into());
    let link = Path::new("/proc/self/exe");
    WrapVariables::undo(Environment {
        variables: Arc::new(env::vars_os().collect()),
        // If the directory was deleted, each relative path fails when it is used.
        working_directory: env::current_dir().unwrap_or(".".into()),
        home_directory: env::home_dir(),
        account,
        umask,
        running_program: if link.exists() { link.into() } else { program.clone() },
        program,
    })
}
