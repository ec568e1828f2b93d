//! Reads what this process has inherited.

use std::{env, sync::Arc};

use nix::unistd::{User, getgid, gethostname, getuid};

use crate::base::{
    environment::{Account, Environment},
    local_files::DiskFiles,
};

pub fn environment() -> Environment {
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
        program: env::current_exe().unwrap_or("jobrun".into()),
        files: Arc::new(DiskFiles),
    }
}
