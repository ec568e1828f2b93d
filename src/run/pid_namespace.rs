//! Gives a supervisor and its command a PID namespace of their own, so that the command cannot see or signal anything else.
//!
//! The supervisor is process 1 there. That takes `CAP_SYS_ADMIN`, which root has, and which a service can be given.

use tokio::process::{Child, Command};

/// None if jobrun may not make one. The command can then be started as usual.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub fn spawn_in_new(command: &mut Command) -> Option<Child> {
    use nix::{
        mount::{MsFlags, mount},
        sched::{CloneFlags, unshare},
    };

    const NOTHING: Option<&str> = None;
    // Only /proc is cut off. What the command mounts elsewhere must still reach the engine.
    let mount_own_proc = || {
        if is_first_process() {
            unshare(CloneFlags::CLONE_NEWNS)?;
            mount(NOTHING, "/proc", NOTHING, MsFlags::MS_SLAVE | MsFlags::MS_REC, NOTHING)?;
            let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
            mount(Some("proc"), "/proc", Some("proc"), flags, NOTHING)?;
        }
        Ok(())
    };
    // SAFETY: between fork and exec, this makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(mount_own_proc) };
    let runtime = tokio::runtime::Handle::current();
    // All later children of a thread are in the new namespace, so this one has no others.
    let spawn = || {
        let _runtime = runtime.enter();
        unshare(CloneFlags::CLONE_NEWPID).ok()?;
        command.spawn().ok()
    };
    std::thread::scope(|scope| scope.spawn(spawn).join().ok()?)
}

#[cfg(not(target_os = "linux"))]
pub fn spawn_in_new(_: &mut Command) -> Option<Child> {
    None
}

/// If so, the kernel kills all others in the namespace when this process ends.
pub fn is_first_process() -> bool {
    std::process::id() == 1
}

/// A service gets the capability for jobrun's sake. The command must not inherit it.
pub fn drop_capability() {
    // The kernel then takes it out of the ambient set too.
    #[cfg(target_os = "linux")]
    if let Ok(mut sets) = rustix::thread::capabilities(None) {
        sets.inheritable.remove(rustix::thread::CapabilitySet::SYS_ADMIN);
        rustix::thread::set_capabilities(None, sets).ok();
    }
}
