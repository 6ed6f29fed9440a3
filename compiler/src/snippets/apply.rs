//! Lays snippets over policies. Each kind of directive inherits as it does in nginx.

use std::sync::Arc;

use http::{HeaderName, header};
use postern_core::spec::{
    Action, Builtin, Condition, ExternalAuth, HeaderEdit, HttpVersion, Name, Piece, Policies, RemoteHost,
    Route, Step, Template, Test, Variable, WeightedBackend,
};

use super::block::{Statement, TlsName, Upstream, overlay};
use super::upstream::is_forwarding_header;
use super::{Block, Location, Snippet, script};

/// Holds the number of the last `if` that held, whose header rules are the ones in force. No user can spell it.
const BRANCH: &str = "last-if";
/// Set just before a `return` with text, which is the only response that `default_type` describes.
const HAS_TEXT: &str = "has-text";

/// What a route's policies hold before any snippet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Existing {
    /// This many of the first address rules are the ConfigMap's. Only a path's own hide the server's.
    pub global_rules: usize,
    /// This many of the first response edits are the ConfigMap's. The server's go between them and the path's.
    pub global_edits: usize,
    /// An annotation chose `satisfy`, and beats any snippet.
    pub has_satisfy: bool,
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
            !block.addresses.is_empty() || steps(block, false).iter().any(Step::may_deny_or_divert)
        })
    }

    /// What a server snippet does to the responses that no route makes.
    pub fn apply_to_host(&self, policies: &mut Policies) {
        edit_responses(&self.block, &Block::default(), policies.response.response_edits.len(), policies);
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
        nest(outer, inner, existing, policies);
        if !(self.borrowed.is_empty() && server.borrowed.is_empty()) {
            policies.routing.script.splice(0..0, script::named_groups(&route.path));
        }
        edit_requests(outer, inner, upstream, policies);

        let hiding = if upstream.hidden.is_empty() { outer_upstream } else { upstream };
        policies.response.hidden_headers.extend(hiding.hidden.iter().cloned());
        policies.response.header_rewrites.extend(inner.header_rewrites.iter().cloned());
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
        auth.cache.take_if(|_| self.block.skips_auth_cache);
        if let RemoteHost::Named { target, .. } = &mut auth.service.host {
            secure(&Upstream::default(), &self.block.http, target);
        }
    }
}

impl Location {
    pub fn policies(&self, server: &Block, base: &Policies) -> Policies {
        let mut policies = base.clone();
        let mut block = self.block.clone();
        block.default_type = self.media_type().or(block.default_type);
        block.max_body_bytes = block.max_body_bytes.or(server.max_body_bytes);
        let existing = Existing { global_edits: base.response.response_edits.len(), ..Existing::default() };
        nest(server, &block, existing, &mut policies);
        policies.routing.script.splice(0..0, script::named_groups(&self.path));
        policies
    }
}

/// All that holds whether or not there is a backend.
fn nest(outer: &Block, inner: &Block, existing: Existing, policies: &mut Policies) {
    let tracks_branches = inner.branches().any(Block::edits_headers);
    policies.routing.script.splice(0..0, steps(inner, tracks_branches));
    policies.routing.script.shrink_to_fit();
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
    if let Some(substitutions) = inner.sub_filter.within(&outer.sub_filter) {
        policies.response.substitutions = Some(Arc::new(substitutions));
    }
    policies.response.unlogged |= inner.logged.or(outer.logged) == Some(false);
    edit_responses(outer, inner, existing.global_edits, policies);
}

fn steps(block: &Block, tracks_branches: bool) -> Vec<Step> {
    let mark = |value: &str| tracks_branches.then(|| Step::Set(BRANCH.into(), Template::literal(value)));
    // A request that is routed again must not bring another route's mark along.
    let (mut all, mut branches) = (Vec::from_iter(mark("")), 0);
    for statement in &block.statements {
        match statement {
            Statement::Step(step @ Step::Respond(_, Some(_))) => {
                all.extend([Step::Set(HAS_TEXT.into(), Template::literal("1")), step.clone()]);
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

fn edit_responses(outer: &Block, inner: &Block, global_edits: usize, policies: &mut Policies) {
    policies.routing.redirects.relative |=
        inner.absolute_redirects.or(outer.absolute_redirects) == Some(false);
    // ingress-nginx passes an auth service's cookie on with an `add_header`, which hides the server's.
    let outer_added = outer.added.as_ref().filter(|_| policies.access.external_auth.is_none());
    let edits = &mut policies.response.response_edits;
    let after_global = global_edits.min(edits.len());
    edits.splice(after_global..after_global, outer.replaced.iter().cloned());
    if let Some(media_type) = inner.default_type.as_ref().or(outer.default_type.as_ref()) {
        let conditions = vec![Condition::new(Variable::Own(HAS_TEXT.into()), Test::IsSet)];
        edits.insert(
            0,
            HeaderEdit { conditions, ..HeaderEdit::set(header::CONTENT_TYPE, media_type.clone()) },
        );
    }
    edits.extend(accumulated(inner, |block| &block.replaced));
    edits.extend(innermost(outer.expires.as_ref(), inner, |block| block.expires.as_ref()));
    edits.extend(innermost(outer_added, inner, |block| block.added.as_ref()));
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
