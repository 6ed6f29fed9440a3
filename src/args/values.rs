//! Parsers for flag values. Each error says what a good value looks like.

use std::ffi::OsStr;
use std::fmt::Display;
use std::marker::PhantomData;
use std::net::{Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use clap::{Arg, Command};
use ipnet::IpNet;

/// Longer than anyone means, and short enough to add to any clock.
const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 86_400);

/// `HOST:PORT`, or a port alone for every address of both families.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let port = text.strip_prefix(':').unwrap_or(text).parse::<u16>();
    port.map(|port| (Ipv6Addr::UNSPECIFIED, port).into()).or_else(|_| text.parse()).map_err(|_| {
        "write a port or an address, such as `8080`, `127.0.0.1:8080` or `[::1]:8080`".to_owned()
    })
}

pub fn network(text: &str) -> Result<IpNet, String> {
    postern_core::spec::parse_network(text.trim())
        .ok_or_else(|| "write an address or a CIDR range, such as `10.0.0.0/8`".to_owned())
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    parsed
        .map(|duration| duration.min(MAX_DURATION))
        .map_err(|_| "write a duration, such as `500ms`, `15s` or `1h`".to_owned())
}

pub fn timeout(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|duration| !duration.is_zero()).ok_or_else(|| {
        "a timeout cannot be zero; for none in practice, write a long one such as `24h`".to_owned()
    })
}

pub fn size(text: &str) -> Result<u64, String> {
    // Unlike an annotation, a flag's number may have a sign.
    compiler::values::size(text.strip_prefix('+').unwrap_or(text))
        .map_err(|_| "write a size, such as `64k`, `8m` or `1g`".to_owned())
}

pub fn head_size(text: &str) -> Result<usize, String> {
    let size = size(text).ok().and_then(|size| usize::try_from(size).ok());
    size.filter(|size| (1 << 10..=16 << 20).contains(size))
        .ok_or_else(|| "write a size from `1k` to `16m`, such as `64k`".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_alone_means_every_address() {
        assert_eq!(address("80"), address("[::]:80"));
        assert_eq!(address(":80"), address("[::]:80"));
        assert!(address("localhost").is_err());
    }

    #[test]
    fn sizes_and_durations_take_their_usual_forms() {
        assert_eq!(head_size("64K"), Ok(65_536));
        assert_eq!(head_size("+64k"), Ok(65_536));
        assert!(head_size("64é").is_err() && head_size("1").is_err());
        assert_eq!(duration("90"), duration("1m30s"));
        assert!(timeout("0s").is_err());
    }
}

/// Parses a value that may hold a password, which clap's own error would print.
#[derive(Clone)]
pub struct Credential<T>(PhantomData<T>);

impl<T> Default for Credential<T> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<T: FromStr<Err: Display> + Clone + Send + Sync + 'static> TypedValueParser for Credential<T> {
    type Value = T;

    fn parse_ref(&self, command: &Command, arg: Option<&Arg>, value: &OsStr) -> Result<T, clap::Error> {
        value.to_string_lossy().trim().parse().map_err(|error| {
            let flag = arg.map(ToString::to_string).unwrap_or_default();
            command.clone().error(ErrorKind::InvalidValue, format!("invalid value for '{flag}': {error}"))
        })
    }
}
