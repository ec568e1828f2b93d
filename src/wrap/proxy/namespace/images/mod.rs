//! Images as one run sees them. A tag that the run has built, pulled or named means that image until the run ends.
//!
//! The run *pins* such an image: it gives it a second tag that only this run has, and uses that in place of the name.
//! The pin also keeps the image when the name moves on. Names are still set on the engine, so that they outlast the run.

pub mod buildkit;
pub mod making;
mod pins;
mod protobuf;
pub mod removal;
mod tags;
pub mod transfer;
pub mod view;

pub use pins::Pins;
