//! jobrun on a pseudo-terminal, with a test at the keys.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::OwnedFd,
    path::Path,
    process::Command,
    thread::JoinHandle,
};

use nix::pty::{OpenptyResult, openpty};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use super::{Ran, Sandbox, Started};

pub struct OnTerminal<'a> {
    pub started: Started<'a>,
    keys: File,
    copying: JoinHandle<()>,
}

/// A copy that no other test's program inherits.
fn own(side: OwnedFd) -> File {
    side.try_clone().unwrap().into()
}

impl<'a> OnTerminal<'a> {
    pub fn start(sandbox: &'a Sandbox, line: &str) -> Self {
        Self::with_command(sandbox, &sandbox.command(line))
    }

    /// Any program in place of jobrun. Only its arguments and its directory count.
    pub fn with_command(sandbox: &'a Sandbox, inner: &Command) -> Self {
        let OpenptyResult { master, slave } = openpty(None, None).unwrap();
        let keys = own(master);
        let slave = own(slave);
        let mut copying = None;
        tcsetwinsize(&keys, Winsize { ws_row: 30, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let mut command = sandbox.env("TERM", "xterm").program(Path::new("setsid"), "--ctty --wait");
        command.arg(inner.get_program()).args(inner.get_args()).current_dir(inner.get_current_dir().unwrap());
        let started = sandbox.spawn_with(command, |command, stdout| {
            let mut screen = keys.try_clone().unwrap();
            let mut file = File::create(stdout).unwrap();
            command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);
            copying = Some(std::thread::spawn(move || _ = io::copy(&mut screen, &mut file)));
        });
        Self { started, keys, copying: copying.unwrap() }
    }

    #[track_caller]
    pub fn wait_for(&mut self, words: &str) -> &mut Self {
        self.started.wait_for(words);
        self
    }

    pub fn types(&mut self, text: &str) -> &mut Self {
        self.keys.write_all(text.as_bytes()).unwrap();
        self
    }

    pub fn resize(&mut self, rows: u16, columns: u16) {
        tcsetwinsize(&self.keys, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    }

    /// Also checks that the terminal is left as it was found.
    pub fn finish(self) -> Ran {
        super::eventually("the terminal's end", || self.copying.is_finished());
        assert!(tcgetattr(&self.keys).unwrap().local_modes.contains(LocalModes::ECHO | LocalModes::ICANON));
        self.started.finish()
    }
}
