//! Keeps the events of one script aside, to be shown in one piece when it has ended.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use jiff::Timestamp;

use super::log_file::LogFile;
use crate::{
    base::{show_size, text::plain},
    model::{Event, Listener},
};

const PIECE_BYTES: u64 = 256 << 10;
/// The ending of the file beside a spool that has its item's title.
const TITLE: &str = "title";
/// Of each item.
const MAX_RESCUED_BYTES: u64 = 8 << 20;

pub struct Spool {
    path: PathBuf,
    /// The script's output, which can be too large for memory.
    output: LogFile,
    others: Vec<KeptEvent>,
}

struct KeptEvent {
    event: Event,
    time: Timestamp,
    /// How many bytes of output came before it.
    position: u64,
}

impl Spool {
    /// Past `limit` bytes of output it keeps the head and the tail. `title` is for [`rescue_spools`].
    pub fn create(path: PathBuf, title: &str, limit: u64) -> io::Result<Self> {
        fs::write(path.with_extension(TITLE), title)?;
        Ok(Self { output: LogFile::create(&path, limit)?, path, others: Vec::new() })
    }

    pub fn finish(&mut self) -> Recording {
        self.output.settle();
        let mut others = std::mem::take(&mut self.others);
        others.iter_mut().for_each(|kept| kept.position = self.output.position_in_file(kept.position));
        Recording { path: self.path.clone(), others, error: self.output.error.take() }
    }
}

/// All that a [`Spool`] has kept.
pub struct Recording {
    /// The file with the output.
    path: PathBuf,
    others: Vec<KeptEvent>,
    /// Why not all output could be kept.
    error: Option<io::Error>,
}

impl Recording {
    /// Gives `listener` the events in order. If not all could be kept, it fails afterwards.
    ///
    /// Once `is_late`, it leaves out all but the end of each long stretch of output.
    pub fn play(self, listener: &mut dyn Listener, is_late: impl Fn() -> bool) -> io::Result<()> {
        let mut file = File::open(&self.path)?;
        for KeptEvent { event, time, position } in self.others {
            play_output(&mut file, position, listener, &is_late)?;
            listener.on_event(&event, time);
        }
        let length = file.metadata()?.len();
        play_output(&mut file, length, listener, &is_late)?;
        fs::remove_file(self.path.with_extension(TITLE))?;
        fs::remove_file(&self.path)?;
        self.error.map_or(Ok(()), Err)
    }
}

/// Adds to a killed run's log the output of the items that were running in the `scratch` directory of an attempt.
pub fn rescue_spools(scratch: &Path, log: &Path) -> io::Result<()> {
    let mut titles = Vec::from_iter(fs::read_dir(scratch)?.flatten().map(|entry| entry.path()));
    titles.retain(|path| path.extension() == Some(TITLE.as_ref()));
    titles.sort();
    for title in titles {
        let mut output = File::open(title.with_extension(""))?;
        let skipped = output.metadata()?.len().saturating_sub(MAX_RESCUED_BYTES);
        output.seek(SeekFrom::Start(skipped))?;
        let part = if skipped > 0 { "the end of its log" } else { "its log" };
        let mut log = File::options().append(true).open(log)?;
        writeln!(log, "\njobrun: {}: jobrun was killed; {part} follows", plain(&fs::read_to_string(&title)?))?;
        io::copy(&mut output, &mut log)?;
        fs::remove_file(title)?;
    }
    Ok(())
}

/// Plays from the file's position to `end`.
fn play_output(file: &mut File, end: u64, listener: &mut dyn Listener, is_late: impl Fn() -> bool) -> io::Result<()> {
    loop {
        let left = end.saturating_sub(file.stream_position()?);
        if left > PIECE_BYTES && is_late() {
            file.seek(SeekFrom::Start(end - PIECE_BYTES))?;
            let notice = format!("\n[jobrun: {} left out, as the run was cancelled]\n", show_size(left - PIECE_BYTES));
            listener.on_event(&Event::Output(notice.into()), Timestamp::now());
        }
        let mut piece = Vec::new();
        if file.take(left.min(PIECE_BYTES)).read_to_end(&mut piece)? == 0 {
            return Ok(());
        }
        listener.on_event(&Event::Output(piece.into()), Timestamp::now());
    }
}

impl Listener for Spool {
    fn on_event(&mut self, event: &Event, time: Timestamp) {
        match event {
            Event::Output(bytes) => self.output.write(bytes),
            _ => self.others.push(KeptEvent { event: event.clone(), time, position: self.output.length() }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Listener for String {
        fn on_event(&mut self, event: &Event, _: Timestamp) {
            match event {
                Event::Output(bytes) => *self += str::from_utf8(bytes).unwrap(),
                Event::Note(text) => *self += &format!("<{text}>"),
                other => panic!("{other:?}"),
            }
        }
    }

    fn played(limit: u64) -> String {
        let directory = tempfile::tempdir().unwrap();
        let mut spool = Spool::create(directory.path().join("spool"), "item", limit).unwrap();
        for (note, output) in [("1", "abc"), ("2", "defghijkl"), ("3", "mnopqrstuvwx"), ("4", "yz"), ("5", "")] {
            spool.on_event(&Event::Note(note.into()), Timestamp::now());
            spool.on_event(&Event::Output(output.into()), Timestamp::now());
        }
        let mut played = String::new();
        spool.finish().play(&mut played, || false).unwrap();
        played
    }

    #[test]
    fn a_cancel_does_not_wait_for_the_middle_of_a_long_log() {
        let directory = tempfile::tempdir().unwrap();
        let mut spool = Spool::create(directory.path().join("spool"), "item", 1 << 30).unwrap();
        let [head, middle, tail] = ["h", "m", "t"].map(|letter| letter.repeat(PIECE_BYTES as usize));
        spool.on_event(&Event::Output(format!("{head}{middle}{tail}").into()), Timestamp::now());
        spool.on_event(&Event::Note("ended".into()), Timestamp::now());
        let mut played = String::new();
        let has_begun = std::cell::Cell::new(false);
        spool.finish().play(&mut played, || has_begun.replace(true)).unwrap();
        let played = played.replace(&head, "HEAD").replace(&tail, "TAIL");
        assert_eq!(played, "HEAD\n[jobrun: 256 KiB left out, as the run was cancelled]\nTAIL<ended>");
    }

    #[test]
    fn notes_keep_their_places_in_the_output_even_if_it_is_truncated() {
        assert_eq!(played(100), "<1>abc<2>defghijkl<3>mnopqrstuvwx<4>yz<5>");
        let notice = "\n[jobrun: the log is truncated here: 16 B left out, as limits.log is 10 B]\n";
        assert_eq!(played(10), format!("<1>abc<2>de<3>{notice}vwx<4>yz<5>"));
    }
}
