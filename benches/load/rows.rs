//! The kinds of work, and the routing tables that they run against.

use clap::ValueEnum;

use crate::table::{Extra, Settings, Table};
use crate::{HOST, Rig, balancing, site};

const MANY: usize = 50_000;
const PATTERNS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Row {
    Site,
    SiteH2,
    SiteH3,
    #[value(name = "site-2")]
    Site2,
    Plain,
    Tls,
    H2,
    Tcp,
    Full,
    Resumed,
    Download,
    Upload,
    Log,
    Traced,
    Hosts,
    Paths,
    Regex,
    Memory,
    Configured,
    ConfiguredAuth,
    Stalled,
    Paused,
    IdleH2,
    Hash,
    Cookie,
    Diff,
    Convert,
}

impl Row {
    pub fn name(self) -> String {
        self.to_possible_value().expect("no row is skipped").get_name().into()
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Site => "A site over HTTP/1.1 and TLS",
            Self::SiteH2 => "A site over HTTP/2",
            Self::SiteH3 => "A site over HTTP/3",
            Self::Tcp => "A TCP port",
            Self::Traced => "A site, with 1% of it traced",
            Self::Site2 => "A site with two connections",
            Self::Plain => "HTTP/1.1 keep-alive",
            Self::Tls => "HTTP/1.1 keep-alive over TLS",
            Self::H2 => "HTTP/2 over TLS",
            Self::Full => "A full TLS handshake each",
            Self::Resumed => "A resumed TLS handshake each",
            Self::Download => "1 MiB responses",
            Self::Upload => "1 MiB uploads",
            Self::Log => "Access log on",
            Self::Hosts => "50,000 hosts",
            Self::Paths => "50,000 paths on one host",
            Self::Regex => "200 regex paths on one host",
            Self::Memory => "Memory",
            Self::Configured => "1,000 configured hosts",
            Self::ConfiguredAuth => "5,000 configured hosts with `auth-url`",
            Self::Stalled => "A stalled TLS download",
            Self::Paused => "A paused upload",
            Self::IdleH2 => "An idle HTTP/2 connection",
            Self::Hash => "Hash balancing at 5,000 endpoints, against 5",
            Self::Cookie => "Cookie balancing at 5,000 endpoints, against 5",
            Self::Diff => "`diff`, from 500 to 5,000 regex paths",
            Self::Convert => "`convert`, from 500 to 5,000 regex paths",
        }
    }

    /// Whether its figure is requests per CPU second.
    pub fn is_rate(self) -> bool {
        (self as u8) < Self::Memory as u8
    }

    pub fn is_site(self) -> bool {
        matches!(self, Self::Site | Self::SiteH2 | Self::SiteH3 | Self::Site2 | Self::Traced)
    }

    pub fn is_h2(self) -> bool {
        matches!(self, Self::SiteH2 | Self::H2)
    }

    pub fn is_balancing(self) -> bool {
        matches!(self, Self::Hash | Self::Cookie)
    }

    /// The others compare postern with itself.
    pub fn has_peers(self) -> bool {
        !self.is_balancing() && !matches!(self, Self::Traced | Self::Hosts | Self::Paths | Self::Regex)
    }

    /// The backend speaks only HTTP/1.1, so HTTP/2 cannot be relayed.
    pub fn has_relay(self) -> bool {
        matches!(self, Self::Site | Self::Site2 | Self::Plain)
    }

    pub fn scheme(self) -> &'static str {
        if self.is_site() || matches!(self, Self::Tls | Self::H2) { "https" } else { "http" }
    }

    pub fn table(self, rig: &Rig) -> Table {
        match self {
            Self::Site | Self::SiteH2 | Self::Site2 => site::table(),
            Self::SiteH3 => Table { extra: Some(Extra::Http3), ..site::table() },
            Self::Traced => Table { extra: Some(Extra::Tracing), ..site::table() },
            Self::Tcp => Table { extra: Some(Extra::Tcp), ..Table::one_route(Settings::Default) },
            Self::Log => Table::one_route(Settings::JsonLog),
            Self::Hosts => Table::many((0..MANY).map(|n| (format!("h{n:05}.test"), "/".into()))),
            Self::Paths => Table::many((0..MANY).map(|n| (HOST.into(), format!("/p{n:05}/")))),
            Self::Regex => {
                Table::many((0..PATTERNS).map(|n| (HOST.into(), format!("/api/v[0-9]+/r{n:03}/"))))
            }
            Self::Hash | Self::Cookie => balancing::table(rig, self, balancing::MANY),
            _ => Table::one_route(Settings::Default),
        }
    }
}
