//! The parsers that only ConfigMap keys use. Each leaves the settings untouched when it fails.

use std::sync::Arc;

use postern_core::spec::{Case, Definition, Firewall, Name, Pattern, Template, Test};

use super::Globals;
use crate::annotations::needs_engine;
use crate::snippets::{Coding, Context, HttpBlock, Snippet, SnippetDiagnostic};
use crate::values::{Parsed, Refusal, boolean, choice, integer, invalid, items, not_one_of, pattern, size};
use crate::{NamespacedName, firewall_rules};

/// The smallest that `--max-head-size` takes, and a bound on what one client can make us hold.
const HEAD_BYTES: std::ops::RangeInclusive<u64> = 8 << 10..=16 << 20;

/// It is judged without any Ingress, and so can use nothing that one defines.
pub fn snippet(text: &str, context: Context, globals: &mut Globals) -> Parsed<Option<Arc<Snippet>>> {
    let snippet = Snippet::parse(text, context)?;
    adopt(&snippet, globals)?;
    Ok(Some(Arc::new(snippet)))
}

pub fn http_snippet(text: &str, globals: &mut Globals) -> Parsed<()> {
    let http = HttpBlock::parse(text)?;
    adopt(&http.snippet, globals).map(|()| globals.http = Arc::new(http))
}

fn adopt(snippet: &Snippet, globals: &mut Globals) -> Parsed<()> {
    snippet
        .check_references(|name| globals.defaults.defined.contains(name))
        .map_err(SnippetDiagnostic::clone)?;
    globals.define(snippet.defined());
    Ok(())
}

pub fn geoip(value: &str, globals: &mut Globals) -> Parsed<()> {
    if boolean(value)? {
        let fields = globals.capabilities.geoip.iter().flat_map(|database| database.variables());
        globals.geoip_variables = fields.map(|(name, field)| (name, Definition::GeoIp(field))).collect();
        globals.define(globals.geoip_variables.clone().into_keys());
    }
    Ok(())
}

/// The operator's rules are not screened. They are loaded here, so that a bad edit leaves the last good ones in use.
pub fn firewall_rules(text: &str, globals: &mut Globals) -> Parsed<()> {
    globals.capabilities.firewall.ok_or_else(needs_engine)?;
    let before = globals.firewall_settings.rules.replace(firewall_rules::unescape(text).into());
    globals.load_firewall().inspect_err(|_| globals.firewall_settings.rules = before)
}

impl Globals {
    pub(crate) fn load_firewall(&mut self) -> Parsed<()> {
        let Some(engine) = self.capabilities.firewall.filter(|_| self.firewall_settings.is_on == Some(true))
        else {
            return Ok(());
        };
        let sources = self.firewall_settings.sources(&[]);
        let rules =
            engine.load(&sources).map_err(|error| invalid(format!("the rules do not load: {error}")))?;
        self.firewall = Some(Arc::new(Firewall { sources, rules, transaction_id: None, is_global: true }));
        Ok(())
    }
}

/// nginx's count and size of buffers, which together hold a head.
pub fn head_bytes(value: &str) -> Parsed<usize> {
    let (count, each) = value
        .trim()
        .split_once(' ')
        .ok_or_else(|| not_one_of(value, "a count and a size, such as `4 16k`"))?;
    Ok(size(each)?.saturating_mul(integer(count)?).clamp(*HEAD_BYTES.start(), *HEAD_BYTES.end()) as usize)
}

/// `auto` and 0 leave it to the flag.
pub fn count_or_auto(value: &str) -> Parsed<Option<usize>> {
    Ok(if value.trim() == "auto" { None } else { Some(integer(value)?).filter(|count| *count > 0) })
}

pub fn log_level(value: &str) -> Parsed<&'static str> {
    let levels = [("debug", "debug"), ("info", "info"), ("notice", "info"), ("warn", "warn")];
    choice(value, &[levels, ["error", "crit", "alert", "emerg"].map(|name| (name, "error"))].concat())
}

/// ingress-nginx's image links its log files to the standard streams.
pub fn standard_stream(value: &str, _: &mut Globals) -> Parsed<()> {
    let known = ["/dev/stdout", "/dev/stderr", "/var/log/nginx/access.log", "/var/log/nginx/error.log"];
    known.contains(&value.trim()).then_some(()).ok_or(Refusal::Unsupported)
}

pub fn only_buffering(list: &str, _: &mut Globals) -> Parsed<()> {
    let is_buffering = |word: &str| word.starts_with("buffer=") || word.starts_with("flush=");
    list.split_whitespace().all(is_buffering).then_some(()).ok_or(Refusal::Unsupported)
}

pub fn only_auto(value: &str, _: &mut Globals) -> Parsed<()> {
    (value.trim() == "auto").then_some(()).ok_or(Refusal::Unsupported)
}

pub fn brotli_level(value: &str) -> Parsed<u32> {
    integer(value).ok().filter(|level| *level <= 11).ok_or_else(|| not_one_of(value, "from 0 to 11"))
}

pub fn agents(value: &str) -> Parsed<Vec<Pattern>> {
    Ok(vec![pattern(Coding::agent_pattern(value.trim()), Case::Insensitive)?])
}

pub fn by_address(value: &str, _: &mut Globals) -> Parsed<()> {
    let is_address = matches!(value.trim(), "$binary_remote_addr" | "$remote_addr");
    is_address.then_some(()).ok_or_else(|| Refusal::WithFix {
        cause: "limits can count only by the client's address".to_owned(),
        fix: "remove it. To count the clients behind a proxy, list that in `proxy-real-ip-cidr`".to_owned(),
    })
}

pub fn everywhere(list: &str, _: &mut Globals) -> Parsed<()> {
    let is_everywhere = items(list).all(|item| matches!(item, "0.0.0.0" | "::" | "[::]"));
    is_everywhere.then_some(()).ok_or_else(|| Refusal::WithFix {
        cause: "the sockets' addresses come from flags".to_owned(),
        fix: "name the address in `--http-addr` and `--https-addr`, and remove this key".to_owned(),
    })
}

pub fn no_log(value: &str, globals: &mut Globals) -> Parsed<()> {
    let is_off = boolean(value)?;
    globals.unlogged |= is_off;
    globals.proxy.streams.unlogged |= is_off;
    Ok(())
}

pub fn only_on(value: &str, _: &mut Globals) -> Parsed<()> {
    boolean(value)?.then_some(()).ok_or(Refusal::Unsupported)
}

pub fn object(value: &str) -> Parsed<NamespacedName> {
    value.trim().parse().map_err(|_| not_one_of(value, "`NAMESPACE/NAME`"))
}

pub fn paths(list: &str) -> Parsed<Vec<Name>> {
    let path =
        |item: &str| item.starts_with('/').then(|| item.into()).ok_or_else(|| not_one_of(item, "a path"));
    items(list).map(path).collect()
}

/// As in an nginx `map`, where a plain value is compared whole and without case.
pub fn tests(list: &str) -> Parsed<Vec<Test>> {
    let test = |item: &str| match item.trim_matches('"').strip_prefix('~') {
        Some(source) => match source.strip_prefix('*') {
            Some(caseless) => pattern(caseless, Case::Insensitive),
            None => pattern(source, Case::Sensitive),
        },
        None => {
            let escaped: String =
                item.trim_matches('"').bytes().map(|byte| format!("\\x{byte:02x}")).collect();
            pattern(&format!("^{escaped}$"), Case::Insensitive)
        }
    };
    items(list).map(|item| test(item).map(Test::Matches)).collect()
}

pub fn gzip_level(value: &str) -> Parsed<u32> {
    integer(value)
        .ok()
        .filter(|level| (1..=9).contains(level))
        .ok_or_else(|| not_one_of(value, "from 1 to 9"))
}

pub fn media_types(list: &str) -> Parsed<Vec<Name>> {
    Ok(list.split_whitespace().map(|name| name.to_ascii_lowercase().into()).collect())
}

/// Long formats are folded over several lines in YAML, and a log line must stay one.
pub fn log_format(value: &str) -> Parsed<Template> {
    let line = value.trim().lines().collect::<Vec<_>>().join(" ");
    // A name that nothing sets is an empty field.
    Template::parse_leniently(&line).map_err(|error| invalid(error.to_string()))
}
