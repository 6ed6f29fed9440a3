//! What one `server`, `location` or `if` block says by itself, before anything is inherited.

use std::time::Duration;

use http::{HeaderName, Method};
use postern_core::spec::{
    AddressRule, Condition, HeaderEdit, Name, ResponseHeaderRewrite, RouteTimeouts, Satisfy, Step, Template,
    TlsVersions,
};

use super::inherited::{Inherited, either};
use super::location::Location;
use super::sub_filter::SubFilter;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Block {
    /// `internal` and `limit_except`, which no statement can get round.
    pub guards: Vec<Step>,
    /// The locations within a location.
    pub nested: Vec<Location>,
    pub statements: Vec<Statement>,
    pub inherited: Inherited,
    /// `more_set_input_headers`. An inner block's follow the outer's.
    pub incoming: Vec<HeaderEdit>,
    /// `more_set_headers`. An inner block's follow the outer's.
    pub replaced: Vec<HeaderEdit>,
    /// What precedes the `*` in `more_clear_headers`.
    pub cleared: Vec<Name>,
    /// `add_header`. An inner block that has any hides the outer's.
    pub added: Option<Vec<HeaderEdit>>,
    pub expires: Option<Vec<HeaderEdit>>,
    pub addresses: Vec<AddressRule>,
    pub satisfy: Option<Satisfy>,
    pub auth_variables: Vec<(Name, Template)>,
    pub auth_method: Option<Method>,
    pub skips_auth_cache: bool,
    /// Zero is no limit.
    pub max_body_bytes: Option<u64>,
    pub streams_bodies: bool,
    pub body_timeout: Option<Duration>,
    pub sub_filter: SubFilter,
    pub default_type: Option<Template>,
    pub logged: Option<bool>,
    pub absolute_redirects: Option<bool>,
    pub header_rewrites: Vec<ResponseHeaderRewrite>,
    /// `proxy_*`, which a gRPC route ignores.
    pub http: Upstream,
    /// `grpc_*`, which only a gRPC route obeys.
    pub grpc: Upstream,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Statement {
    Step(Step),
    If(Condition, Box<Block>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Upstream {
    pub headers: Vec<HeaderEdit>,
    pub hidden: Vec<HeaderName>,
    pub timeouts: RouteTimeouts,
    pub tls_name: Option<TlsName>,
    pub sends_tls_name: Option<bool>,
    pub tls_versions: Option<TlsVersions>,
    /// `proxy_ssl_verify on`, which needs the next.
    pub verifies: bool,
    pub trusts_system: bool,
    pub verify_depth: Option<u8>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum TlsName {
    RequestHost,
    /// Its only variables are `$service_name` and `$namespace`.
    Fixed(Template),
}

impl Block {
    /// As if `later` were written at the end of this block.
    pub fn extend(&mut self, later: Self) {
        self.guards.extend(later.guards);
        self.nested.extend(later.nested);
        self.statements.extend(later.statements);
        self.inherited.extend(later.inherited);
        self.cleared.extend(later.cleared);
        self.incoming.extend(later.incoming);
        self.replaced.extend(later.replaced);
        if let Some(added) = later.added {
            self.added.get_or_insert_default().extend(added);
        }
        self.expires = later.expires.or(self.expires.take());
        self.addresses.extend(later.addresses);
        self.satisfy = later.satisfy.or(self.satisfy);
        self.auth_variables.extend(later.auth_variables);
        self.auth_method = later.auth_method.or(self.auth_method.take());
        self.skips_auth_cache |= later.skips_auth_cache;
        self.max_body_bytes = later.max_body_bytes.or(self.max_body_bytes);
        self.streams_bodies |= later.streams_bodies;
        self.body_timeout = later.body_timeout.or(self.body_timeout);
        self.sub_filter.extend(later.sub_filter);
        self.default_type = later.default_type.or(self.default_type.take());
        self.logged = later.logged.or(self.logged);
        self.absolute_redirects = later.absolute_redirects.or(self.absolute_redirects);
        self.header_rewrites.extend(later.header_rewrites);
        self.http.extend(later.http);
        self.grpc.extend(later.grpc);
    }

    /// With what it inherits from the block around it.
    pub fn within(&self, outer: &Self) -> Self {
        Self {
            inherited: self.inherited.within(&outer.inherited),
            incoming: [&outer.incoming[..], &self.incoming].concat(),
            replaced: [&outer.replaced[..], &self.replaced].concat(),
            cleared: [&outer.cleared[..], &self.cleared].concat(),
            added: self.added.clone().or(outer.added.clone()),
            expires: self.expires.clone().or(outer.expires.clone()),
            addresses: either(&self.addresses, &outer.addresses),
            satisfy: self.satisfy.or(outer.satisfy),
            max_body_bytes: self.max_body_bytes.or(outer.max_body_bytes),
            body_timeout: self.body_timeout.or(outer.body_timeout),
            sub_filter: self.sub_filter.within(&outer.sub_filter),
            default_type: self.default_type.clone().or(outer.default_type.clone()),
            logged: self.logged.or(outer.logged),
            absolute_redirects: self.absolute_redirects.or(outer.absolute_redirects),
            http: self.http.within(&outer.http),
            grpc: self.grpc.within(&outer.grpc),
            ..self.clone()
        }
    }

    /// Whether a `return` in it has text.
    pub fn returns_text(&self) -> bool {
        self.statements.iter().any(|statement| match statement {
            Statement::Step(step) => matches!(step, Step::Respond(_, Some(_))),
            Statement::If(_, body) => body.returns_text(),
        })
    }

    pub fn upstream(&self, is_grpc: bool) -> &Upstream {
        if is_grpc { &self.grpc } else { &self.http }
    }

    /// The bodies of its `if`s, in order.
    pub fn branches(&self) -> impl Iterator<Item = &Self> {
        self.statements.iter().filter_map(|statement| match statement {
            Statement::If(_, body) => Some(&**body),
            Statement::Step(_) => None,
        })
    }

    pub fn edits_headers(&self) -> bool {
        !self.incoming.is_empty()
            || !self.replaced.is_empty()
            || self.added.is_some()
            || self.expires.is_some()
    }

    pub fn push(&mut self, step: Step) {
        self.statements.push(Statement::Step(step));
    }
}

impl Upstream {
    fn extend(&mut self, later: Self) {
        self.headers.extend(later.headers);
        self.hidden.extend(later.hidden);
        self.timeouts = overlay(later.timeouts, self.timeouts);
        self.tls_name = later.tls_name.or(self.tls_name.take());
        self.sends_tls_name = later.sends_tls_name.or(self.sends_tls_name);
        self.tls_versions = later.tls_versions.or(self.tls_versions);
        self.verifies |= later.verifies;
        self.trusts_system |= later.trusts_system;
        self.verify_depth = later.verify_depth.or(self.verify_depth);
    }

    fn within(&self, outer: &Self) -> Self {
        let mut both = outer.clone();
        both.extend(self.clone());
        Self {
            headers: either(&self.headers, &outer.headers),
            hidden: either(&self.hidden, &outer.hidden),
            ..both
        }
    }
}

pub(super) fn overlay(over: RouteTimeouts, under: RouteTimeouts) -> RouteTimeouts {
    RouteTimeouts {
        connect: over.connect.or(under.connect),
        read: over.read.or(under.read),
        send: over.send.or(under.send),
    }
}
