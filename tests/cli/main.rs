//! Tests that need no engine and no root.

mod architecture;
