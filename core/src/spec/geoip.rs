//! MaxMind's databases, and the `$geoip2_*` variables that ingress-nginx reads from each.

use std::fmt;
use std::io::Write;
use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use maxminddb::{MaxMindDbError, PathElement, Reader};
use serde::Deserialize;

use super::Name;

/// Each variable's name after `geoip2_`, its path in a record, and its value where there is none.
type Fields = &'static [(&'static str, &'static str, &'static str)];

/// Compared by its file's name, since its content is replaced in place.
pub struct GeoIpDatabase {
    pub file_name: &'static str,
    fields: Fields,
    reader: ArcSwap<Reader<Vec<u8>>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GeoIpField {
    database: Arc<GeoIpDatabase>,
    path: &'static str,
    default: &'static str,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Value {
    Text(String),
    Switch(bool),
    Whole(i64),
    Fraction(f64),
}

impl GeoIpDatabase {
    pub const EDITIONS: &[(&str, Fields)] = &[
        ("GeoLite2-Country.mmdb", COUNTRY),
        ("GeoIP2-Country.mmdb", COUNTRY),
        ("GeoLite2-City.mmdb", CITY),
        ("GeoIP2-City.mmdb", CITY),
        ("GeoLite2-ASN.mmdb", ASN),
        ("GeoIP2-ASN.mmdb", ASN),
        ("GeoIP2-ISP.mmdb", ISP),
        ("GeoIP2-Connection-Type.mmdb", &[("connection_type", "connection_type", "")]),
        ("GeoIP2-Anonymous-IP.mmdb", ANONYMOUS),
    ];

    pub fn new((file_name, fields): (&'static str, Fields), bytes: Vec<u8>) -> Result<Self, MaxMindDbError> {
        Ok(Self { file_name, fields, reader: ArcSwap::from_pointee(Reader::from_source(bytes)?) })
    }

    pub fn replace(&self, bytes: Vec<u8>) -> Result<(), MaxMindDbError> {
        Reader::from_source(bytes).map(|reader| self.reader.store(Arc::new(reader)))
    }

    pub fn variables(self: &Arc<Self>) -> impl Iterator<Item = (Name, GeoIpField)> {
        self.fields.iter().map(|&(name, path, default)| {
            (format!("geoip2_{name}").into(), GeoIpField { database: self.clone(), path, default })
        })
    }
}

impl GeoIpField {
    pub fn push(&self, address: IpAddr, out: &mut Vec<u8>) {
        let element = |part: &'static str| part.parse().map_or(PathElement::Key(part), PathElement::Index);
        let (reader, path) = (self.database.reader.load(), Vec::from_iter(self.path.split(' ').map(element)));
        // Writing to memory cannot fail.
        let _ = match reader.lookup(address).and_then(|found| found.decode_path(&path)).ok().flatten() {
            Some(Value::Text(text)) => write!(out, "{text}"),
            Some(Value::Switch(is_on)) => write!(out, "{}", u8::from(is_on)),
            Some(Value::Whole(number)) => write!(out, "{number}"),
            Some(Value::Fraction(number)) => write!(out, "{number:.5}"),
            None => write!(out, "{}", self.default),
        };
    }
}

impl PartialEq for GeoIpDatabase {
    fn eq(&self, other: &Self) -> bool {
        self.file_name == other.file_name
    }
}

impl Eq for GeoIpDatabase {}

impl fmt::Debug for GeoIpDatabase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.file_name)
    }
}

const COUNTRY: Fields = &[
    ("country_code", "country iso_code", ""),
    ("country_name", "country names en", ""),
    ("country_geoname_id", "country geoname_id", ""),
    ("continent_code", "continent code", ""),
    ("continent_name", "continent names en", ""),
    ("continent_geoname_id", "continent geoname_id", ""),
];

const CITY: Fields = &[
    ("city_country_code", "country iso_code", ""),
    ("city_country_name", "country names en", ""),
    ("city_country_geoname_id", "country geoname_id", ""),
    ("city", "city names en", ""),
    ("city_geoname_id", "city geoname_id", ""),
    ("postal_code", "postal code", ""),
    ("dma_code", "location metro_code", ""),
    ("latitude", "location latitude", ""),
    ("longitude", "location longitude", ""),
    ("time_zone", "location time_zone", ""),
    ("region_code", "subdivisions 0 iso_code", ""),
    ("region_name", "subdivisions 0 names en", ""),
    ("region_geoname_id", "subdivisions 0 geoname_id", ""),
    ("subregion_code", "subdivisions 1 iso_code", ""),
    ("subregion_name", "subdivisions 1 names en", ""),
    ("subregion_geoname_id", "subdivisions 1 geoname_id", ""),
    ("city_continent_code", "continent code", ""),
    ("city_continent_name", "continent names en", ""),
];

const ASN: Fields = &[("asn", "autonomous_system_number", ""), ("org", "autonomous_system_organization", "")];

const ISP: Fields =
    &[("isp", "isp", ""), ("isp_org", "organization", ""), ("asn", "autonomous_system_number", "0")];

const ANONYMOUS: Fields = &[
    ("is_anon", "is_anonymous", ""),
    ("is_anonymous", "is_anonymous", "0"),
    ("is_anonymous_vpn", "is_anonymous_vpn", "0"),
    ("is_hosting_provider", "is_hosting_provider", "0"),
    ("is_public_proxy", "is_public_proxy", "0"),
    ("is_tor_exit_node", "is_tor_exit_node", "0"),
];
