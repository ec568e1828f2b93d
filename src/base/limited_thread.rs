//! Runs work that cannot be trusted to end, or to stay small, on a thread with limits.
//!
//! A thread cannot be killed, and an allocator may not panic. So a thread that passes a limit is abandoned: it sleeps
//! at the allocation that is too much, or computes on until the process exits. The work must hold no lock that others need.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread,
    time::Duration,
};

use super::from_text::{show_duration, show_size};

/// Time is counted in these, so that a suspended process loses only one.
const TICK: Duration = Duration::from_millis(100);
const STACK_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
pub struct ThreadLimits {
    pub bytes: usize,
    pub time: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum Stopped {
    #[error("it needs more than the limit of {} of memory", show_size(*.0 as u64))]
    Memory(usize),
    #[error("it takes longer than the limit of {}", show_duration(*.0))]
    Time(Duration),
    #[error("it has crashed")]
    Panic,
    #[error("cannot start a thread: {0}")]
    NoThread(std::io::Error),
}

thread_local! {
    /// None on a thread without limits.
    static BYTES_LEFT: Cell<Option<usize>> = const { Cell::new(None) };
    static OUT_OF_MEMORY: Cell<Option<Sender<()>>> = const { Cell::new(None) };
}

impl ThreadLimits {
    /// Blocks until the work has ended, or has passed a limit.
    pub fn run<T: Send + 'static>(self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, Stopped> {
        let (sender, out_of_memory) = mpsc::channel();
        let limited = move || {
            OUT_OF_MEMORY.set(Some(sender));
            BYTES_LEFT.set(Some(self.bytes));
            let done = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            BYTES_LEFT.set(None);
            // This closes the channel.
            OUT_OF_MEMORY.set(None);
            done.ok()
        };
        let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn(limited).map_err(Stopped::NoThread)?;
        for _ in 0..self.time.as_millis() / TICK.as_millis() {
            match out_of_memory.recv_timeout(TICK) {
                Ok(()) => return Err(Stopped::Memory(self.bytes)),
                Err(RecvTimeoutError::Disconnected) => return thread.join().ok().flatten().ok_or(Stopped::Panic),
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
        Err(Stopped::Time(self.time))
    }
}

/// Counts a block that changes its size. It never returns if that is more than this thread has left.
fn count(old_size: usize, new_size: usize) {
    let Some(left) = BYTES_LEFT.get() else { return };
    let left = left.saturating_add(old_size).checked_sub(new_size);
    // With None, what follows can allocate.
    BYTES_LEFT.set(left);
    if left.is_none() {
        if let Some(sender) = OUT_OF_MEMORY.take() {
            sender.send(()).ok();
        }
        loop {
            thread::sleep(Duration::from_secs(3600));
        }
    }
}

struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

// SAFETY: each call is passed on to the system's allocator as it is, and `count` does not panic.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(0, layout.size());
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(0, layout.size());
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count(layout.size(), new_size);
        unsafe { System.realloc(block, layout, new_size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(layout.size(), 0);
        unsafe { System.dealloc(block, layout) }
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    const LIMITS: ThreadLimits = ThreadLimits { bytes: 1 << 20, time: Duration::from_secs(90) };

    #[test]
    fn only_memory_that_is_held_at_once_counts() {
        let block = |_| black_box(vec![1_u8; 100_000]);
        assert_eq!(
            LIMITS.run(move || (0..100).map(block).fold(0, |sum, block| sum + block.len())).unwrap(),
            10_000_000
        );
        assert!(matches!(LIMITS.run(move || Vec::from_iter((0..100).map(block))), Err(Stopped::Memory(_))));
    }
}
