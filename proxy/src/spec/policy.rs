//! Everything that a route may do to a request on its way. An unused policy is `None` or empty.

use std::net::IpAddr;

use http::StatusCode;
use ipnet::IpNet;

use super::{HeaderRules, Name, Reason};

/// Fields are in the order in which they run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policies {
    /// A rule that could not be honoured. The route stays in the table and answers this.
    pub closed: Option<Reason>,
    pub https_redirect: Option<HttpsRedirect>,
    /// The first rule that covers the client decides. With none, the client is admitted.
    pub addresses: Vec<AddressRule>,
    pub rewrite: Option<Rewrite>,
    pub request_headers: Option<HeaderRules>,
    pub response_headers: Option<HeaderRules>,
    /// Keep the spelling of HTTP/1 header names in both directions.
    pub preserve_header_case: bool,
}

impl Policies {
    /// Whether some requests may be denied. A path that also reads as such a route's is refused.
    pub fn restricts_access(&self) -> bool {
        self.closed.is_some() || !self.addresses.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpsRedirect {
    pub status: StatusCode,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddressRule {
    pub verdict: Verdict,
    /// `None` covers every client.
    pub network: Option<IpNet>,
}

impl AddressRule {
    pub fn covers(&self, client: IpAddr) -> bool {
        self.network.is_none_or(|network| network.contains(&client))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    Deny,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Rewrite {
    /// Replaces what a Prefix or Exact path matched. It starts with `/` and is valid in a request target.
    ReplacePrefix(Name),
}
