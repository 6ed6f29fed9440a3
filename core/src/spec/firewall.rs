//! A web application firewall, as the compiler and the proxy see it. The binary supplies the engine, if it has one.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use http::{HeaderMap, Method, StatusCode, Version};

use super::{Name, Template};

/// Compared by what its rules were made from.
pub struct Firewall {
    /// Rules run in this order. Of two sources that give one setting, the first wins.
    pub sources: Vec<RuleSource>,
    pub rules: Arc<dyn RuleSet>,
    /// Names a request in the firewall's log.
    pub transaction_id: Option<Template>,
    /// It is on for every route, and this route's own object did not ask for it.
    pub is_global: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum RuleSource {
    /// The engine's usual settings, under which it only reports.
    Defaults,
    CoreRuleSet,
    Text(Name),
}

pub trait FirewallEngine: fmt::Debug + Send + Sync {
    /// The error is for whoever wrote the rules.
    fn load(&self, sources: &[RuleSource]) -> Result<Arc<dyn RuleSet>, String>;
}

pub trait RuleSet: Send + Sync {
    fn inspect(self: Arc<Self>, head: &InspectedHead) -> Result<Box<dyn Transaction>, Intervention>;
}

pub struct InspectedHead {
    pub id: String,
    pub client: SocketAddr,
    pub server: SocketAddr,
    pub method: Method,
    /// In ASCII.
    pub target: String,
    pub version: Version,
    pub headers: HeaderMap,
}

/// The rest of one request's inspection, in order. Each method may be slow.
pub trait Transaction: Send {
    /// Gives how much of the body it holds. Once that is less than it was given, it wants no more.
    fn add_request_body(&mut self, part: &[u8]) -> Result<usize, Intervention>;

    fn end_request(&mut self) -> Result<(), Intervention>;

    fn begin_response(&mut self, status: StatusCode, headers: &HeaderMap) -> Result<(), Intervention>;

    fn add_response_body(&mut self, part: &[u8]) -> Result<usize, Intervention>;

    fn end_response(&mut self) -> Result<(), Intervention>;
}

#[derive(Debug)]
pub enum Intervention {
    Deny {
        status: StatusCode,
        location: Option<String>,
    },
    /// The engine could not inspect the message.
    Failed,
}

impl PartialEq for Firewall {
    fn eq(&self, other: &Self) -> bool {
        (&self.sources, &self.transaction_id, self.is_global)
            == (&other.sources, &other.transaction_id, other.is_global)
    }
}

/// A rule may compare with a credential.
impl fmt::Debug for Firewall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Firewall").field("is_global", &self.is_global).finish_non_exhaustive()
    }
}
