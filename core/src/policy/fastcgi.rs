//! The variables that describe a request to a FastCGI backend, as in nginx's `fastcgi_params`.

use std::sync::LazyLock;

use super::Variables;
use crate::spec::{Name, Reason, Template};

pub type Params = Vec<(Name, Vec<u8>)>;

static USUAL: LazyLock<Vec<(Name, Template)>> = LazyLock::new(|| {
    let params = [
        ("QUERY_STRING", "$query_string"),
        ("CONTENT_TYPE", "$content_type"),
        ("SCRIPT_NAME", "$fastcgi_script_name"),
        ("REQUEST_URI", "$request_uri"),
        ("DOCUMENT_URI", "$document_uri"),
        ("DOCUMENT_ROOT", "$document_root"),
        ("SERVER_PROTOCOL", "$server_protocol"),
        ("REQUEST_SCHEME", "$scheme"),
        ("HTTPS", "$https"),
        ("GATEWAY_INTERFACE", "CGI/1.1"),
        ("SERVER_SOFTWARE", "$nginx_version"),
        ("REMOTE_ADDR", "$remote_addr"),
        ("REMOTE_PORT", "$remote_port"),
        ("SERVER_ADDR", "$server_addr"),
        ("SERVER_PORT", "$server_port"),
        ("SERVER_NAME", "$server_name"),
        ("REDIRECT_STATUS", "200"),
    ];
    let parse = |text| Template::parse(text, |_| false).expect("these variables are built in");
    params.map(|(name, text)| (name.into(), parse(text))).into()
});

/// All but the method, the body's length and the headers. The route's own come first.
pub fn params(variables: &Variables<'_>) -> Result<Params, Reason> {
    let own = variables.route.and_then(|route| route.policies.upstream.fastcgi.as_ref());
    let mut params = Params::new();
    for (name, value) in own.iter().flat_map(|own| &own.params).chain(&*USUAL) {
        let value = variables.expand(value)?;
        // Applications take the mere presence of HTTPS for a yes.
        if params.iter().all(|(earlier, _)| earlier != name) && !(name == "HTTPS" && value.is_empty()) {
            params.push((name.clone(), value));
        }
    }
    Ok(params)
}
