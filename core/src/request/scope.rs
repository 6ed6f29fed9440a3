//! What policies remember about one request. Most requests never have any of it.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::{NormalPath, Request, RequestTarget};
use crate::spec::{Name, Policies};

#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub(super) rewritten: Option<RequestTarget>,
    /// A backend or an error has sent the request on to another path.
    pub(super) redirected: bool,
    /// Those of the nested or named location that answers it.
    pub location: Option<Arc<Policies>>,
    /// A named location has rewritten it, which does not run the host's script again.
    pub(crate) skips_host_script: bool,
    /// `$1` first. `None` until a script's pattern matches.
    pub captures: Option<Vec<Capture>>,
    pub variables: Vec<(Name, Vec<u8>)>,
    /// The headers as they were before forwarding changed them.
    pub client_headers: Option<HeaderMap>,
    /// Kept when Authorization is removed.
    pub user: Option<Vec<u8>>,
    /// From an auth service or a token, for the backend. Without a value, the client's header is only removed.
    pub granted: Vec<(HeaderName, Option<HeaderValue>)>,
    /// From the auth service, for the client.
    pub auth_cookies: Vec<HeaderValue>,
}

#[derive(Clone, Debug)]
pub struct Capture {
    pub decoded: Vec<u8>,
    /// For a part of the path.
    pub as_sent: Option<Vec<u8>>,
}

impl Request {
    /// All that routing and scripts can change.
    pub fn checkpoint(&self) -> Option<Box<Scope>> {
        self.scope.clone()
    }

    pub fn restore(&mut self, checkpoint: Option<Box<Scope>>) {
        self.scope = checkpoint;
        // This target has been normalised before.
        self.normal = NormalPath::of(self.current_target().path()).ok().flatten().map(Box::new);
    }
}

impl Scope {
    pub fn set(&mut self, name: &Name, value: Vec<u8>) {
        self.variables.retain(|(known, _)| known != name);
        self.variables.push((name.clone(), value));
    }
}
