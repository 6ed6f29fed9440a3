//! A number that shows whether replicas of one build route alike.
//!
//! Routes are hashed by their `Debug` text, which must not depend on a hash map's order. What that text redacts,
//! such as passwords, is thus left out. So are endpoints: in a large cluster, no two scrapes would see the same ones.

use std::fmt::{self, Write};
use std::hash::{DefaultHasher, Hash, Hasher};

use postern_core::spec::Spec;

/// Small enough for a float to hold exactly.
pub(crate) fn digest(spec: &Spec) -> u32 {
    let Spec { sockets, settings, backends: _ } = spec;
    let mut text = Hashing(DefaultHasher::new());
    let listeners = Vec::from_iter(spec.listeners());
    let rules =
        Vec::from_iter(sockets.iter().map(|it| (it.bind, it.public_port, it.listeners.len(), &it.names)));
    write!(text, "{listeners:?}{rules:?}{settings:?}").expect("writing to a hasher cannot fail");
    for (_, served) in spec.certificates() {
        served.certificate.hash(&mut text.0);
    }
    text.0.finish() as u32
}

struct Hashing(DefaultHasher);

impl Write for Hashing {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.write(text.as_bytes());
        Ok(())
    }
}
