//! ingress-nginx annotations that we don't implement, and that are not safe to ignore.

use super::{Annotation, Closure, Group, NGINX, OnInvalid, Refusal, Settings};

pub(super) const GROUP: Group = Group {
    title: "Not supported, and not ignored",
    introduction: "Ignoring these would open what they protect. Unless the value plainly asks for nothing, each is \
                   treated as invalid. Any other annotation under this prefix has no effect, and gets a warning.",
    annotations: &[
        authentication("auth-type", "basic"),
        authentication("auth-secret", "users"),
        authentication("auth-secret-type", "auth-map"),
        authentication("auth-realm", "Staff"),
        authentication("auth-url", "http://auth.auth.svc/verify"),
        authentication("auth-signin", "https://example.com/sign-in"),
        authentication("auth-method", "GET"),
        authentication("auth-response-headers", "X-User"),
        client_certificates("auth-tls-secret", "shop/ca"),
        client_certificates("auth-tls-match-cn", "CN=admin"),
        Annotation { parse: refuse_unless_off, ..client_certificates("auth-tls-verify-client", "on") },
        protection("proxy-ssl-secret", "Verified or mutual TLS to the backend.", "shop/ca"),
        switch("limit-rps", "A rate limit.", "10"),
        switch("limit-rpm", "A rate limit.", "600"),
        switch("limit-connections", "A connection limit.", "5"),
        switch("enable-modsecurity", "A web application firewall.", "true"),
        switch("enable-owasp-core-rules", "A web application firewall.", "true"),
        snippet("configuration-snippet", Closure::Routes),
        snippet("auth-snippet", Closure::Routes),
        snippet("modsecurity-snippet", Closure::Routes),
        snippet("stream-snippet", Closure::Routes),
        snippet("server-snippet", Closure::Hosts),
        Annotation {
            prefix: NGINX,
            name: "canary",
            doc: "A canary Ingress gets no traffic, so that it cannot take all of its primary's.",
            example: "true",
            on_invalid: OnInvalid::UseDefault,
            parse: |value, settings| {
                settings.canary = ["1", "t", "T", "true", "TRUE", "True"].contains(&value.trim());
                Ok(())
            },
        },
    ],
};

const fn protection(name: &'static str, doc: &'static str, example: &'static str) -> Annotation {
    let on_invalid = OnInvalid::Close(Closure::Routes);
    Annotation { prefix: NGINX, name, doc, example, on_invalid, parse: |_, _| Err(Refusal::Unsupported) }
}

const fn authentication(name: &'static str, example: &'static str) -> Annotation {
    Annotation {
        on_invalid: OnInvalid::Close(Closure::Authenticated),
        ..protection(name, "Authentication.", example)
    }
}

const fn client_certificates(name: &'static str, example: &'static str) -> Annotation {
    Annotation {
        on_invalid: OnInvalid::Close(Closure::Hosts),
        ..protection(name, "Client certificates.", example)
    }
}

const fn switch(name: &'static str, doc: &'static str, example: &'static str) -> Annotation {
    Annotation { parse: refuse_unless_off, ..protection(name, doc, example) }
}

const fn snippet(name: &'static str, closure: Closure) -> Annotation {
    Annotation {
        on_invalid: OnInvalid::Close(closure),
        parse: |value, _| if value.trim().is_empty() { Ok(()) } else { Err(Refusal::Unsupported) },
        ..protection(name, "nginx configuration, which may deny requests.", "deny all;")
    }
}

fn refuse_unless_off(value: &str, _: &mut Settings) -> Result<(), Refusal> {
    match value.trim() {
        "0" | "f" | "F" | "false" | "FALSE" | "False" | "off" => Ok(()),
        _ => Err(Refusal::Unsupported),
    }
}
