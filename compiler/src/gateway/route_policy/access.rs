//! A RoutePolicy's access rules.

use std::sync::Arc;

use ipnet::IpNet;
use postern_core::spec::{
    AccessPolicies, AddressRule, BasicAuth, ExternalAuth, Firewall, Jwt, KeySet, KeySource, Remote,
    RemoteHost, RuleSource, Satisfy,
};

use super::translate::{Outcome, PolicyTranslator, invalid};
use crate::annotations::{self, Access, External, FirewallSettings, Snippets, Url};
use crate::firewall_rules::screen;
use crate::gateway::error::ConditionError;
use crate::ingress::references::{check_host, missing};
use crate::ingress::{auth, firewall};
use crate::objects::{Kind, route_policy as written};
use crate::values::{self, choice, header_name};

const JWKS_KEY: &str = "jwks.json";

impl PolicyTranslator<'_> {
    pub fn access(&mut self, spec: &written::RoutePolicy) -> Outcome<AccessPolicies> {
        let satisfy =
            |_: &mut Self, text: &String| Ok(choice(text, &[("All", Satisfy::All), ("Any", Satisfy::Any)])?);
        let mut access = AccessPolicies {
            limits: self
                .optional("clientLimits", &spec.client_limits, Self::client_limits)?
                .flatten()
                .map(Arc::new),
            firewall: self.optional("firewall", &spec.firewall, Self::firewall)?.flatten(),
            satisfy: self.optional("satisfy", &spec.satisfy, satisfy)?.unwrap_or_default(),
            addresses: self
                .optional("addresses", &spec.addresses, |_, it| addresses(it))?
                .unwrap_or_default(),
            basic_auth: self.optional("basicAuth", &spec.basic_auth, Self::basic_auth)?.map(Arc::new),
            jwt: self.optional("jwt", &spec.jwt, Self::jwt)?.map(Arc::new),
            external_auth: self
                .optional("externalAuth", &spec.external_auth, Self::external_auth)?
                .flatten()
                .map(Arc::new),
            ..AccessPolicies::default()
        };
        self.field("rateLimits", |this| this.add_rate_limits(&spec.rate_limits, &mut access))?;
        Ok(access)
    }

    fn basic_auth(&mut self, written: &written::BasicAuth) -> Outcome<BasicAuth> {
        let key = self.follow(&written.secret_ref.reference(), Kind::Secret)?;
        let is_map = choice(written.format.as_deref().unwrap_or("File"), &[("File", false), ("Map", true)])?;
        let challenge = written.realm.as_deref().map(annotations::challenge).transpose()?;
        let secret = self.reader.secret(&key).ok_or_else(|| missing("Secret", &key))?;
        let (auth, warning) = auth::from_secret(secret, is_map, challenge);
        warning
            .into_iter()
            .for_each(|it| self.warn("basicAuth", ConditionError::from_diagnostic("Invalid", it)));
        Ok(auth?)
    }

    fn jwt(&mut self, written: &written::Jwt) -> Outcome<Jwt> {
        if written.issuer.is_empty() || written.audiences.is_empty() {
            return Err(invalid(
                "it would take a token that was made for anyone",
                "give `issuer` and `audiences`",
            ));
        }
        let keys = match (&written.jwks.url, &written.jwks.config_map_ref) {
            (Some(url), None) => KeySource::Remote(Box::new(self.key_server(url)?)),
            (None, Some(reference)) => {
                let key = self.follow(&reference.reference(), Kind::ConfigMap)?;
                let map = self.reader.config_map(&key).ok_or_else(|| missing("ConfigMap", &key))?;
                let keys =
                    KeySet::parse(map.get(JWKS_KEY).unwrap_or_default().as_bytes()).map_err(|error| {
                        let cause = format!("`{JWKS_KEY}` in the ConfigMap `{key}` is unusable: {error}");
                        invalid(cause, "store the issuer's JWKS under that key")
                    })?;
                KeySource::Fixed(Arc::new(keys))
            }
            _ => {
                return Err(invalid(
                    "`jwks` does not say one place for the keys",
                    "give `url` or `configMapRef`",
                ));
            }
        };
        let headers =
            written.claim_headers.iter().map(|it| Ok(((&it.claim).into(), header_name(&it.header)?)));
        Ok(Jwt {
            issuer: (&written.issuer).into(),
            audiences: written.audiences.iter().map(Into::into).collect(),
            keys,
            headers: headers.collect::<Outcome<_>>()?,
            variables: Vec::new(),
        })
    }

    fn key_server(&self, text: &str) -> Outcome<Remote> {
        let url = Url::parse(text)?;
        check_host(Some(&url), self.options)?;
        let authority = url.authority.filter(|_| url.target.variables().next().is_none());
        let authority =
            authority.ok_or_else(|| invalid("the URL of its keys has a variable", "write it out"))?;
        let mut target = authority.target(&self.resource.metadata.namespace);
        // Whoever could answer for it could sign tokens.
        target.transport.tls.iter_mut().for_each(|tls| Arc::make_mut(tls).system_roots = true);
        Ok(Remote {
            is_https: url.is_https,
            host: RemoteHost::Named { name: authority.header, target },
            target: url.target,
        })
    }

    fn external_auth(&mut self, written: &written::ExternalAuth) -> Outcome<Option<ExternalAuth>> {
        let template =
            |text: &Option<String>| text.as_deref().map(|text| self.header_template(text)).transpose();
        let lifetimes = (!written.cache_durations.is_empty()).then(|| written.cache_durations.join(","));
        let asked = External {
            url: Some(Url::parse(&written.url)?),
            method: written.method.as_deref().map(annotations::method).transpose()?,
            sign_in: template(&written.sign_in)?,
            sign_in_parameter: written.sign_in_parameter.as_deref().map(values::token).transpose()?,
            copied_headers: written
                .response_headers
                .iter()
                .map(|name| header_name(name))
                .collect::<Result<_, _>>()?,
            request_redirect: template(&written.request_redirect)?,
            always_set_cookie: written.always_set_cookie == Some(true),
            cache_key: template(&written.cache_key)?,
            cache_lifetimes: lifetimes.as_deref().map(annotations::lifetimes).transpose()?,
            ..External::default()
        };
        check_host(asked.url.as_ref(), self.options)?;
        let variables = written.variables.iter().map(|it| self.assignment(it)).collect::<Outcome<_>>()?;
        let auth = auth::build(
            &asked,
            self.edits(&written.request_headers)?,
            None,
            &self.resource.metadata.namespace,
        );
        Ok(auth.map(|auth| ExternalAuth { variables, ..auth }))
    }

    fn firewall(&mut self, written: &written::Firewall) -> Outcome<Option<Arc<Firewall>>> {
        let engine = self.options.capabilities.firewall.ok_or_else(annotations::needs_engine)?;
        let screened = |text: &str| {
            Snippets { are_forbidden: !self.globals.allow_snippets, ..Snippets::default() }
                .check_allowed()?;
            screen(text).map(Into::into)
        };
        let settings = FirewallSettings {
            lacks_engine: false,
            is_on: Some(true),
            has_core_rules: written.core_rule_set == Some(true),
            rules: written.rules.as_deref().map(screened).transpose()?,
            transaction_id: written
                .transaction_id
                .as_deref()
                .map(|text| self.header_template(text))
                .transpose()?,
        };
        let first = (written.enforce != Some(false)).then(|| RuleSource::Text("SecRuleEngine On".into()));
        Ok(firewall::build(&settings, first, self.globals.firewall.as_ref(), engine)?)
    }
}

pub(super) fn addresses(written: &written::Addresses) -> Outcome<Vec<AddressRule>> {
    // A template that leaves `allow:` without a value must not open the route.
    if written.allow.is_none() && written.deny.is_empty() && written.block.is_empty() {
        return Err(invalid("it lists no address", "give `allow`, `deny` or `block`, or remove `addresses`"));
    }
    let allowed = written.allow.as_deref().map(networks).transpose()?;
    let lists = Access { allowed, denied: networks(&written.deny)?, ..Access::default() };
    Ok(lists.address_rules(&networks(&written.block)?))
}

pub(super) fn networks(list: &[String]) -> Outcome<Vec<IpNet>> {
    Ok(list.iter().map(|item| values::networks(item)).collect::<Result<Vec<_>, _>>()?.concat())
}
