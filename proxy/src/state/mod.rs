//! What the workers share, and what outlives a table.

mod readings;
pub mod table;
pub mod worker_status;
