//! Follows a source and hands each new table to the proxy.

use proxy::spec::{BackendId, Destination, Spec};

use crate::{Metrics, Options, Source};

/// Where tables go. The first `apply` is of a complete table.
pub trait Sink {
    fn apply(&self, spec: Spec);
    fn set_destination(&self, id: &BackendId, destination: Destination);
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {0:?}: no source is built yet")]
    Unbuilt(Box<(Source, Options)>),
}

pub struct Controller {
    source: Source,
    options: Options,
}

impl Controller {
    pub fn new(source: Source, options: Options) -> Self {
        Self { source, options }
    }

    pub fn metrics(&self) -> Metrics {
        Metrics(())
    }

    /// Runs until it is dropped. It returns only if it cannot start.
    pub async fn run(self, _sink: impl Sink) -> Result<std::convert::Infallible, Error> {
        Err(Error::Unbuilt(Box::new((self.source, self.options))))
    }
}
