//! Ends the processes that earlier phases left running, when a job takes cards or gives them back, and names them.

use std::time::Duration;

use crate::{
    model::{CardChange, Event, Events},
    shell::{Mark, Program},
};

/// From TERM to KILL. It lets a driver's client close down in order.
pub const GRACE: Duration = Duration::from_millis(500);
const MAX_NAMED: usize = 10;

/// Like [`Program::stop`] for all phases of a job. Its stderr is the listing for [`report`].
pub fn stop_program(marks: Mark) -> Program {
    Program::new().set("wants_names", true).and(Program::stop(marks.series(), GRACE.into()))
}

/// Each line of `listing` is a process's id, a space, and its command.
pub fn report(listing: &str, change: CardChange, events: &Events) {
    let describe = |line: &str| {
        let (id, command) = line.trim_start().split_once(' ')?;
        let command = events.secrets.brief(command.trim()).replace('\r', " ");
        Some(format!("process {} ({command})", id.parse::<u32>().ok()?))
    };
    let mut processes = Vec::from_iter(listing.lines().filter_map(describe));
    if processes.len() > MAX_NAMED {
        let more = processes.split_off(MAX_NAMED).len();
        processes.push(format!("and {more} more"));
    }
    if !processes.is_empty() {
        events.send(Event::LeftProcessesEnded { change, processes });
    }
}
