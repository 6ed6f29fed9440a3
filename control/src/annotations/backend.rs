//! How to speak to the backends.

use std::sync::Arc;

use proxy::spec::{HttpVersion, Transport};

use super::{Annotation, Group, NGINX, OnInvalid, not_one_of};

pub(super) const GROUP: Group = Group {
    title: "Backends",
    introduction: "Without an annotation, the Service port's `appProtocol` decides: see [routing](routing.md#backends).",
    annotations: &[Annotation {
        prefix: NGINX,
        name: "backend-protocol",
        doc: "`HTTP`, `HTTPS`, `GRPC` (HTTP/2 in the clear) or `GRPCS`, in any case. As in ingress-nginx, the \
              backend's certificate is not verified and no SNI is sent.",
        example: "HTTPS",
        on_invalid: OnInvalid::UseDefault,
        parse: |value, settings| {
            let (version, tls) = match &*value.trim().to_ascii_uppercase() {
                "HTTP" => (HttpVersion::Http1, false),
                "HTTPS" => (HttpVersion::Http1, true),
                "GRPC" => (HttpVersion::Http2, false),
                "GRPCS" => (HttpVersion::Http2, true),
                _ => return Err(not_one_of(value, "HTTP, HTTPS, GRPC or GRPCS")),
            };
            settings.transport = Some(Transport::new(version, tls.then(Arc::default)));
            Ok(())
        },
    }],
};
