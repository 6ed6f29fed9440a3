//! Lays snippets over policies. Each kind of directive inherits as it does in nginx.

use std::sync::Arc;

use http::{HeaderName, header};
use postern_core::spec::{
    Action, Builtin, Condition, Dialect, ExternalAuth, HeaderEdit, HttpVersion, Name, NestedLocation, Piece,
    Policies, RemoteHost, ResponseHeaderRewrite, ResponsePolicies, Route, ServerTls, Step, Template, Test,
    Variable, WeightedBackend,
};

use super::block::{Statement, TlsName, Upstream, overlay};
use super::upstream::is_forwarding_header;
use super::{Block, Coding, Location, NamedLocation, RealIpSettings, Snippet, headers, script};

/// Holds the number of the last `if` that held, whose header rules are the ones in force.
const BRANCH: &str = "postern_last_if";
/// Set just before a `return` with text, which is the only response that `default_type` describes.
const HAS_TEXT: &str = "postern_has_text";
/// Its value for text without variables.
const CONSTANT: &str = "constant";

/// What a route's policies hold before any snippet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Existing {
    /// This many of the first address rules are the ConfigMap's. Only a path's own hide the server's.
    pub global_rules: usize,
    /// This many of the first response edits are the ConfigMap's. The server's go between them and the path's.
    pub global_edits: usize,
    /// An annotation chose `satisfy`, and beats any snippet.
    pub has_satisfy: bool,
    /// Its error pages are an annotation's, and not the ConfigMap's.
    pub has_error_pages: bool,
}

impl Snippet {
    /// A server snippet's steps, which run before a path is chosen.
    pub fn steps(&self) -> Vec<Step> {
        steps(&self.block, false)
    }

    /// Whether it denies some requests, itself or in a `location`.
    pub fn may_deny_or_divert(&self) -> bool {
        let mut blocks = self.locations.iter().map(|location| &location.block).chain([&self.block]);
        blocks.any(|block| {
            !(block.addresses.is_empty() && block.guards.is_empty() && block.nested.is_empty())
                || steps(block, false).iter().any(Step::may_deny_or_divert)
        })
    }

    /// What a server snippet does before a path is chosen, and to the responses that no route makes.
    pub fn apply_to_host(&self, policies: &mut Policies) {
        let (own, base) = (&self.block.inherited, base_of(policies));
        let all = own.within(&self.http().defaults);
        if own.allows_underscores.or(own.ignores_invalid_headers).is_some() {
            policies.routing.header_names = Some(all.header_names());
        }
        if own.real_ip != RealIpSettings::default() {
            policies.routing.real_ip = all.real_ip();
        }
        if !own.error_pages.is_empty() {
            policies.upstream.error_redirects = self.error_redirects(&own.error_pages, &base);
        }
        let global_edits = policies.response.response_edits.len();
        self.edit_responses(&self.block, &Block::default(), global_edits, policies);
    }

    pub fn apply_to_tls(&self, tls: &mut ServerTls) {
        self.block.inherited.apply_to_tls(tls);
    }

    /// `self` is the path's own snippet, and `server` its host's. Either may be empty.
    pub fn apply_to_route(&self, server: &Self, existing: Existing, route: &mut Route) {
        let (outer, inner) = (&server.block, &self.block);
        let is_grpc =
            route.targets().first().is_some_and(|first| first.transport.version == HttpVersion::Http2);
        let (outer_upstream, upstream) = (outer.upstream(is_grpc), inner.upstream(is_grpc));
        if let Action::Forward(targets) = &mut route.action {
            for target in targets {
                secure(outer_upstream, upstream, target);
            }
        }

        let policies = Arc::make_mut(&mut route.policies);
        server.nest(outer, inner, existing, policies);
        if !(self.borrowed.is_empty() && server.borrowed.is_empty()) {
            policies.routing.script.splice(0..0, script::named_groups(&route.path));
        }
        edit_requests(outer, inner, upstream, policies);

        let hiding = if upstream.hidden.is_empty() { outer_upstream } else { upstream };
        policies.response.hidden_headers.extend(hiding.hidden.iter().cloned());
        policies.response.header_rewrites.extend(inner.header_rewrites.iter().cloned());
        let inherited = inner.inherited.within(&outer.inherited);
        let flags = inherited.cookie_flags.filter(|flags| !flags.is_empty());
        policies.response.header_rewrites.extend(flags.map(ResponseHeaderRewrite::CookieFlags));
        policies.upstream.follow_internal_redirects &= inherited.follows_internal_redirects != Some(false);
        policies.body.spool_after_bytes.take_if(|_| inner.streams_bodies);
        if is_grpc {
            // Older manifests raise these for streams in a server snippet, and must not lower an annotation's.
            policies.upstream.timeouts.read = policies.upstream.timeouts.read.max(outer.grpc.timeouts.read);
            policies.upstream.timeouts.send = policies.upstream.timeouts.send.max(outer.grpc.timeouts.send);
        }
        policies.upstream.timeouts = overlay(upstream.timeouts, policies.upstream.timeouts);
    }

    pub fn apply_to_auth(&self, auth: &mut ExternalAuth) {
        let is_managed = |name: &HeaderName| matches!(name.as_str(), "x-real-ip" | "x-forwarded-for");
        set_headers(&self.block.http.headers, is_managed, &mut auth.request_edits);
        auth.method = self.block.auth_method.clone().unwrap_or(auth.method.clone());
        auth.variables.extend(self.block.auth_variables.iter().cloned());
        auth.cache.take_if(|_| self.block.skips_auth_cache);
        if let RemoteHost::Named { target, .. } = &mut auth.service.host {
            secure(&Upstream::default(), &self.block.http, target);
        }
    }
}

impl Location {
    /// `outer` is the block around it, which is the server's unless it is nested.
    pub fn policies(&self, server: &Snippet, outer: &Block, base: &Policies) -> Policies {
        let mut block = self.block.clone();
        block.default_type = self.media_type().or(block.default_type);
        block.max_body_bytes = block.max_body_bytes.or(outer.max_body_bytes);
        let mut policies = server.policies_of(outer, &block, base);
        policies.routing.script.splice(0..0, script::named_groups(&self.path));
        policies
    }
}

impl NamedLocation {
    /// An error is redirected only once, so it has no error pages.
    pub fn policies(&self, server: &Snippet, base: &Policies) -> Policies {
        let [mut outer, mut block] = [server.block.clone(), self.block.clone()];
        (outer.inherited.error_pages, block.inherited.error_pages) = Default::default();
        server.policies_of(&outer, &block, base)
    }
}

/// In these, `self` is the server's snippet.
impl Snippet {
    fn policies_of(&self, outer: &Block, inner: &Block, base: &Policies) -> Policies {
        let mut policies = base.clone();
        let existing = Existing { global_edits: base.response.response_edits.len(), ..Existing::default() };
        self.nest(outer, inner, existing, &mut policies);
        policies
    }

    /// All that holds whether or not there is a backend.
    fn nest(&self, outer: &Block, inner: &Block, existing: Existing, policies: &mut Policies) {
        let base = base_of(policies);
        let nested = inner.nested.iter().map(|location| {
            let policies = Arc::new(location.policies(self, &inner.within(outer), &base));
            let (declared, path) = (location.declared.clone(), location.path.clone());
            Step::Location(Box::new(NestedLocation { declared, path, policies }))
        });
        let own = steps(inner, inner.branches().any(Block::edits_headers));
        policies.routing.script.splice(0..0, inner.guards.iter().cloned().chain(nested).chain(own));
        policies.access.addresses.extend(inner.addresses.iter().cloned());
        if policies.access.addresses.len() <= existing.global_rules {
            policies.access.addresses.extend(outer.addresses.iter().cloned());
        }
        if let Some(satisfy) = inner.satisfy.or(outer.satisfy).filter(|_| !existing.has_satisfy) {
            policies.access.satisfy = satisfy;
        }
        if let Some(bytes) = inner.max_body_bytes {
            policies.routing.max_body_bytes = Some(bytes).filter(|bytes| *bytes > 0);
        }
        if let Some(timeout) = inner.body_timeout.or(outer.body_timeout) {
            policies.body.timeout = Some(timeout);
        }
        if let Some(substitutions) = inner.sub_filter.within(&outer.sub_filter).substitutions() {
            policies.response.substitutions = Some(Arc::new(substitutions));
        }
        policies.response.unlogged |= inner.logged.or(outer.logged) == Some(false);
        self.inherit(outer, inner, policies);
        self.redirect_errors(outer, inner, (existing, &base), policies);
        self.edit_responses(outer, inner, existing.global_edits, policies);
    }

    fn inherit(&self, outer: &Block, inner: &Block, policies: &mut Policies) {
        let written = inner.inherited.within(&outer.inherited);
        let all = written.within(&self.http().defaults);
        if inner.inherited.real_ip != RealIpSettings::default() {
            policies.routing.real_ip = all.real_ip();
        }
        if written.limits != Default::default() {
            inner.inherited.limits.apply(&all.limits, &self.http().zones, &mut policies.access);
        }
        if [&written.gzip, &written.brotli] != [&Coding::default(); 2] {
            policies.response.compression = all.compression();
        }
        policies.response.avoids_chunks = written.sends_chunks == Some(false);
    }

    /// ingress-nginx writes `auth-signin` and `custom-http-errors` as `error_page` too, and a block that has any
    /// hides those around it.
    fn redirect_errors(
        &self,
        outer: &Block,
        inner: &Block,
        (existing, base): (Existing, &Policies),
        policies: &mut Policies,
    ) {
        let (outer, inner) = (&outer.inherited, &inner.inherited);
        let signs_in = policies.access.external_auth.as_ref().is_some_and(|auth| auth.sign_in.is_some());
        let is_hidden = signs_in || existing.has_error_pages || !inner.error_pages.is_empty();
        let pages = if is_hidden { &inner.error_pages } else { &outer.error_pages };
        if !pages.is_empty() {
            policies.upstream.error_redirects = self.error_redirects(pages, base);
            policies.upstream.error_pages.take_if(|_| !existing.has_error_pages);
        }
        if let Some(intercepts) =
            inner.intercepts_errors.or(outer.intercepts_errors.filter(|_| !existing.has_error_pages))
        {
            policies.upstream.intercepts_errors = intercepts;
        }
    }

    fn edit_responses(&self, outer: &Block, inner: &Block, global_edits: usize, policies: &mut Policies) {
        policies.routing.redirects.relative |=
            inner.absolute_redirects.or(outer.absolute_redirects) == Some(false);
        policies.response.cleared_prefixes = [&outer.cleared[..], &inner.cleared].concat();
        // ingress-nginx passes an auth service's cookie on with an `add_header`, which hides the server's.
        let outer_added = outer.added.as_ref().filter(|_| policies.access.external_auth.is_none());
        let (inherited, is_nginx) =
            (inner.inherited.within(&outer.inherited), policies.dialect == Some(Dialect::IngressNginx));
        let chosen = [&inner.default_type, &outer.default_type, &self.http().default_type]
            .into_iter()
            .flatten()
            .next();
        let media_type = match chosen {
            _ if !(inner.returns_text() || outer.returns_text()) => None,
            Some(chosen) => Some((chosen.clone(), Test::IsSet)),
            // nginx's default would make a page out of whatever a client puts in a variable.
            None => {
                is_nginx.then(|| (Template::literal("text/html"), Test::Equals(Template::literal(CONSTANT))))
            }
        };
        let media_type = media_type.map(|(media_type, test)| HeaderEdit {
            conditions: vec![Condition::new(Variable::Own(HAS_TEXT.into()), test)],
            ..HeaderEdit::set(header::CONTENT_TYPE, headers::with_charset(&media_type, &inherited))
        });
        let edits = &mut policies.response.response_edits;
        let after_global = global_edits.min(edits.len());
        edits.splice(after_global..after_global, outer.replaced.iter().cloned());
        edits.splice(..0, headers::charset(&inherited).into_iter().chain(media_type));
        edits.extend(accumulated(inner, |block| &block.replaced));
        edits.extend(innermost(outer.expires.as_ref(), inner, |block| block.expires.as_ref()));
        edits.extend(innermost(outer_added, inner, |block| block.added.as_ref()));
    }
}

/// What a nested or named location keeps of the policies that lead to it, before any snippet is laid over those.
fn base_of(policies: &Policies) -> Policies {
    let response = ResponsePolicies {
        omits_server_header: policies.response.omits_server_header,
        hsts: policies.response.hsts.clone(),
        response_edits: policies.response.response_edits.clone(),
        ..ResponsePolicies::default()
    };
    let mut base = Policies { dialect: policies.dialect, response: response.into(), ..Policies::default() };
    base.routing.redirects = policies.routing.redirects;
    base
}

fn steps(block: &Block, tracks_branches: bool) -> Vec<Step> {
    let mark = |value: &str| tracks_branches.then(|| Step::Set(BRANCH.into(), Template::literal(value)));
    // A request that is routed again must not bring another route's mark along.
    let (mut all, mut branches) = (Vec::from_iter(mark("")), 0);
    for statement in &block.statements {
        match statement {
            Statement::Step(step @ Step::Respond(_, Some(text))) => {
                let kind = if text.variables().next().is_none() { CONSTANT } else { "1" };
                all.extend([Step::Set(HAS_TEXT.into(), Template::literal(kind)), step.clone()]);
            }
            Statement::Step(step) => all.push(step.clone()),
            Statement::If(condition, body) => {
                let body = mark(&branches.to_string()).into_iter().chain(steps(body, false));
                all.push(Step::If(condition.clone(), body.collect()));
                branches += 1;
            }
        }
    }
    all
}

fn edit_requests(outer: &Block, inner: &Block, upstream: &Upstream, policies: &mut Policies) {
    let mut incoming = [outer.incoming.clone(), accumulated(inner, |block| &block.incoming)].concat();
    let mut copied = Vec::new();
    if let Some(auth) = policies.access.external_auth.as_mut() {
        copied.clone_from(&auth.copied_headers);
        if !(incoming.is_empty() && inner.auth_variables.is_empty()) {
            let auth = Arc::make_mut(auth);
            auth.variables.extend(inner.auth_variables.iter().cloned());
            auth.request_edits.splice(0..0, incoming.iter().cloned());
        }
    }
    // These edit what the client sent, so whatever else writes a header has the last word.
    incoming.retain(|edit| !copied.contains(&edit.name));
    let is_managed = |name: &HeaderName| is_forwarding_header(name) || copied.contains(name);
    set_headers(&upstream.headers, is_managed, &mut policies.upstream.request_edits);
    policies.upstream.request_edits.splice(0..0, incoming);
}

/// `proxy_set_header` replaces the client's value, but is sent beside any that the proxy writes. Replacing ours
/// with `$proxy_add_x_forwarded_for` would put the client's claim first. Only Host cannot be sent twice.
fn set_headers(
    headers: &[HeaderEdit],
    is_managed: impl Fn(&HeaderName) -> bool,
    edits: &mut Vec<HeaderEdit>,
) {
    for edit in headers {
        let is_written =
            edits.iter().any(|earlier| earlier.name == edit.name && earlier.conditions.is_empty());
        let append = edit.name != header::HOST && (is_written || is_managed(&edit.name));
        edits.push(HeaderEdit { append, ..edit.clone() });
    }
}

/// The block's edits, then those of the last `if` that held.
fn accumulated(block: &Block, edits: impl Fn(&Block) -> &Vec<HeaderEdit>) -> Vec<HeaderEdit> {
    let branches = block.branches().enumerate();
    let conditional = branches.flat_map(|(number, body)| only_when(edits(body), Some(in_branch(&[number]))));
    edits(block).iter().cloned().chain(conditional).collect()
}

/// The edits of the innermost block that has any: the last `if` that held, the location, or the server.
fn innermost(
    outer: Option<&Vec<HeaderEdit>>,
    block: &Block,
    edits: impl Fn(&Block) -> Option<&Vec<HeaderEdit>>,
) -> Vec<HeaderEdit> {
    let (mut hiding, mut chosen) = (Vec::new(), Vec::new());
    for (number, own) in
        block.branches().enumerate().filter_map(|(number, body)| Some((number, edits(body)?)))
    {
        hiding.push(number);
        chosen.extend(only_when(own, Some(in_branch(&[number]))));
    }
    let elsewhere = (!hiding.is_empty()).then(|| Condition { negated: true, ..in_branch(&hiding) });
    chosen.extend(only_when(edits(block).or(outer).map_or(&[], Vec::as_slice), elsewhere));
    chosen
}

fn in_branch(numbers: &[usize]) -> Condition {
    let numbers = numbers.iter().map(|number| Name::from(number.to_string()));
    Condition::new(Variable::Own(BRANCH.into()), Test::OneOf(numbers.collect()))
}

fn only_when(edits: &[HeaderEdit], condition: Option<Condition>) -> Vec<HeaderEdit> {
    let mut edits = edits.to_vec();
    edits.iter_mut().for_each(|edit| edit.conditions.extend(condition.clone()));
    edits
}

/// Changes how TLS is spoken to the target, and never whether it is. An annotation's name beats the server's.
fn secure(outer: &Upstream, inner: &Upstream, target: &mut WeightedBackend) {
    let Some(shared) = &mut target.transport.tls else { return };
    let mut tls = (**shared).clone();
    let outer = Some(outer).filter(|_| tls.name.is_none() && tls.roots.is_none());
    for upstream in outer.into_iter().chain([inner]) {
        tls.send_name = upstream.sends_tls_name.unwrap_or(tls.send_name);
        tls.suites.versions = upstream.tls_versions.unwrap_or(tls.suites.versions);
        if upstream.verifies && tls.roots.is_none() {
            (tls.system_roots, tls.depth) = (true, upstream.verify_depth);
        }
        match &upstream.tls_name {
            Some(TlsName::RequestHost) => tls.name_follows_host = true,
            Some(TlsName::Fixed(name)) => {
                let text = name.pieces().iter().map(|piece| match piece {
                    Piece::Text(text) => &**text,
                    Piece::Variable(Variable::Builtin(Builtin::Namespace)) => &*target.backend.namespace,
                    Piece::Variable(_) => &*target.backend.service,
                });
                (tls.name, tls.name_follows_host) = (Some(text.collect::<String>().into()), false);
            }
            None => {}
        }
    }
    if tls != **shared {
        *shared = Arc::new(tls);
    }
}
