//! Variables that the operator defines for every request. Each is worked out when it is read.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use super::{GeoIpField, Name, Pattern, Template};

/// By name. None depends on itself.
pub type Definitions = BTreeMap<Name, Definition>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Definition {
    Map(Map),
    Geo(Geo),
    GeoIp(GeoIpField),
}

/// nginx's `map`.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Map {
    pub subject: Template,
    /// By the subject in lower case.
    pub exact: BTreeMap<Vec<u8>, Template>,
    /// Tried in order, on a subject that is not empty. Each value may use its pattern's groups.
    pub patterns: Vec<(Pattern, Template)>,
    pub default: Template,
}

/// nginx's `geo`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Geo {
    /// Holds the address, in place of the client's.
    pub subject: Option<Template>,
    pub networks: BTreeMap<IpNet, Name>,
    pub default: Name,
}

impl Definition {
    /// All that it may expand.
    pub fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Map(Map { subject, exact, patterns, default }) => {
                let values = exact.values().chain(patterns.iter().map(|(_, value)| value));
                values.chain([subject, default]).collect()
            }
            Self::Geo(geo) => geo.subject.iter().collect(),
            Self::GeoIp(_) => Vec::new(),
        }
    }
}

impl Geo {
    /// The narrowest network decides.
    pub fn value_of(&self, address: IpAddr) -> &Name {
        let mut networks = std::iter::successors(Some(IpNet::from(address.to_canonical())), IpNet::supernet);
        networks.find_map(|network| self.networks.get(&network)).unwrap_or(&self.default)
    }
}

/// Its keys may be credentials.
impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Map").field("subject", &self.subject).finish_non_exhaustive()
    }
}
