//! What one wrapped run sees of the engine: an engine on which no other run exists.
//!
//! - Its containers and networks have its label, and its id after their names. Replies lose that suffix.
//! - What other runs have, and jobrun's own things, are hidden. What belongs to no run stays as it is.
//! - Images and named volumes outlast a run, so they keep their names. `images/` and `volumes.rs` say how they are kept apart.

pub mod containers;
pub mod events;
pub mod images;
mod names;
pub mod networks;
mod scope;
mod sockets;
pub mod volumes;

pub use scope::Scope;
pub use sockets::Sockets;
