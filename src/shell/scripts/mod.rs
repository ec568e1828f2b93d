//! The text of each script. The first lines of its file say what it does.

/// A container's directory for scripts. It is in memory, so that a phase can be started and reported on when the disk is full.
pub const CONTROL: &str = "/jobrun";

/// Where the host's driver is mounted if nothing else brings it. `enter.sh` puts it on the search paths.
pub const DRIVER: &str = "/jobrun/driver";

/// Where the volumes are mounted that hold the changes to an overlay workspace. Nothing reads them there.
pub const OVERLAY: &str = "/jobrun/overlay";

pub const IDENTITY: &str = include_str!("identity.sh");
pub const SETUP: &str = include_str!("setup.sh");
pub const INIT: &str = include_str!("init.sh");
pub const KEEPER: &str = include_str!("keeper.sh");
pub const AGENT_HOOK: &str = include_str!("agent_hook.sh");
pub const ENTER: &str = include_str!("enter.sh");
pub const TERMINAL: &str = include_str!("terminal.sh");
pub const PHASE: &str = include_str!("phase.sh");
pub const SET_MARK: &str = include_str!("set_mark.sh");
pub const MARKED: &str = include_str!("marked.sh");
pub const STOP: &str = include_str!("stop.sh");
pub const PYTHON_STACKS: &str = include_str!("python_stacks.sh");
pub const EXPLAIN_HANG: &str = include_str!("explain_hang.sh");
pub const HAND_OVER: &str = include_str!("hand_over.sh");
pub const CACHE_FILES: &str = include_str!("cache_files.sh");
pub const COPY_CACHE: &str = include_str!("copy_cache.sh");
pub const EVICT_COPIES: &str = include_str!("evict_copies.sh");
pub const FIND_EXPOSED: &str = include_str!("find_exposed.sh");
pub const TOOL: &str = include_str!("tool.sh");
pub const AMD_CARDS: &str = include_str!("amd_cards.sh");
pub const SHOW_LIMITS: &str = include_str!("show_limits.sh");
pub const EXISTING: &str = include_str!("existing.sh");
pub const FIND_DRIVER: &str = include_str!("find_driver.sh");
pub const READ_SPECS: &str = include_str!("read_specs.sh");
pub const TRIAL: &str = include_str!("trial.sh");
pub const DESCRIBE_MOUNTS: &str = include_str!("describe_mounts.sh");
pub const REMOVE_EMPTY: &str = include_str!("remove_empty.sh");
pub const LIST_UNCHANGED: &str = include_str!("list_unchanged.sh");
pub const LIST_MISSING: &str = include_str!("list_missing.sh");
pub const WHICH_EXIST: &str = include_str!("which_exist.sh");
pub const PACK_MEMORY: &str = include_str!("pack_memory.sh");
pub const UNPACK_MEMORY: &str = include_str!("unpack_memory.sh");
pub const LIST_FILES: &str = include_str!("list_files.sh");
pub const DESCRIBE_FILES: &str = include_str!("describe_files.sh");
pub const SEND_FILES: &str = include_str!("send_files.sh");
pub const STAMP_FILES: &str = include_str!("stamp_files.sh");
pub const PACK_EXPORT: &str = include_str!("pack_export.sh");
pub const AWAIT_OWNER: &str = include_str!("await_owner.sh");
pub const DESCRIBE_POD: &str = include_str!("describe_pod.sh");
pub const UNPACK_WORKSPACE: &str = include_str!("unpack_workspace.sh");
