//! The `ExternalAuth` filter. It is a layer of its own, so a policy's `satisfy` does not reach it.

use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue, Method};
use postern_core::spec::{
    AccessPolicies, ExtAuthz, ExternalAuth, HttpVersion, Name, Remote, RemoteHost, Template, WeightedBackend,
};

use super::error::ConditionError;
use super::filters::header_name;
use crate::diagnostic::quoted;
use crate::literal;
use crate::objects::gateway::AuthFilter;

pub(super) fn layer(
    written: &AuthFilter,
    mut target: WeightedBackend,
) -> Result<AccessPolicies, ConditionError> {
    let names = |all: &[Name], may_be_host| -> Result<Vec<HeaderName>, _> {
        all.iter().map(|name| header_name(name, may_be_host)).collect()
    };
    let (is_grpc, sent_headers) = match &*written.protocol {
        "HTTP" => (false, Some([vec![AUTHORIZATION], names(&written.http.allowed_headers, true)?].concat())),
        "GRPC" => (true, Some(names(&written.grpc.allowed_headers, true)?).filter(|names| !names.is_empty())),
        other => {
            return Err(ConditionError::unsupported(
                format!("{} is not a protocol", quoted(other)),
                "use HTTP or GRPC",
            ));
        }
    };
    let prefix = written.http.path.as_deref().filter(|path| !path.is_empty()).unwrap_or("/");
    let prefix = literal::replacement(prefix).map(Template::literal).ok_or_else(|| {
        ConditionError::unsupported(
            format!("{} cannot be a request's path", quoted(prefix)),
            "write one that starts with `/`",
        )
    })?;
    let max_body_bytes = u16::try_from(written.forward_body.max_size.unwrap_or(0)).map_err(|_| {
        ConditionError::unsupported("`forwardBody.maxSize` is out of range", "use 0 to 65535")
    })?;
    if is_grpc {
        target.transport.version = HttpVersion::Http2;
    }
    let name = HeaderValue::try_from(target.backend.to_string()).unwrap_or(HeaderValue::from_static(""));
    let auth = ExternalAuth {
        service: Remote {
            is_https: target.transport.tls.is_some(),
            host: RemoteHost::Named { name, target },
            target: prefix,
        },
        copied_headers: names(&written.http.allowed_response_headers, false)?,
        ext_authz: Some(ExtAuthz { is_grpc, sent_headers, max_body_bytes }),
        method: Method::GET,
        request_edits: Vec::new(),
        variables: Vec::new(),
        sign_in: None,
        always_set_cookie: true,
        cache: None,
    };
    Ok(AccessPolicies { external_auth: Some(Arc::new(auth)), ..AccessPolicies::default() })
}
