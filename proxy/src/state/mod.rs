//! What the workers share, and what outlives a table.

pub mod table;
