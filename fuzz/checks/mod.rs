//! Rules that each parser must keep for any input. A check panics when one is broken.
//!
//! libFuzzer drives these through `fuzz/run`, and `tests/parsers.rs` runs them on seeded inputs. Each gives
//! whether the input got past the parser, so that the tests can tell that they try both sides.

mod objects;
mod paths;
mod requests;
mod snippets;
mod wire;

pub use objects::{annotations, manifests, pem, selector};
pub use paths::{path, rewrite};
pub use requests::{forwarded, host};
pub use snippets::{firewall_rules, http_snippet, snippets};
pub use wire::{chunks, fastcgi, proxy_header, response, tap};

/// An input with several parts has one on each line.
fn lines(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    input.split(|byte| *byte == b'\n')
}
