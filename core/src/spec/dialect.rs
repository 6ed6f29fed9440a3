//! The two readings of an Ingress.

use std::fmt;
use std::str::FromStr;

/// Whose rules decide what an Ingress means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Standard,
    IngressNginx,
}

impl Dialect {
    /// The usual name of its class.
    pub fn class(self) -> &'static str {
        match self {
            Self::Standard => "postern",
            Self::IngressNginx => "nginx",
        }
    }

    /// The usual `spec.controller` of its class.
    pub fn controller(self) -> &'static str {
        match self {
            Self::Standard => "postern.dev/ingress-controller",
            Self::IngressNginx => "k8s.io/ingress-nginx",
        }
    }
}

impl FromStr for Dialect {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "standard" => Ok(Self::Standard),
            "ingress-nginx" => Ok(Self::IngressNginx),
            _ => Err("write `standard` or `ingress-nginx`"),
        }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Standard => "standard",
            Self::IngressNginx => "ingress-nginx",
        })
    }
}
