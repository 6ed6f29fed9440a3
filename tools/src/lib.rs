//! What the offline commands and the admin port say about a table: explanations, differences and listings.

pub mod backends;
pub mod check;
pub mod columns;
pub mod convert;
pub mod diff;
pub mod explain;
pub mod health;
pub mod import;
pub mod requests;
pub mod routes;
pub mod selection;
pub mod tail;
pub mod text;
pub mod yaml;
