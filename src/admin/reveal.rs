//! The paths behind the access rule: the page and the API.

use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY};
use http::{HeaderValue, StatusCode, Uri};
use tools::explain::Question;

use super::live::Live;
use super::{Response, page, response, text};

/// `None` once the controller has stopped.
pub fn answer(live: &Live, uri: &Uri) -> Option<Response> {
    let query = uri.query().unwrap_or_default();
    let answer = match uri.path() {
        "/" => response(StatusCode::OK, "text/html; charset=utf-8", page::render(live, query)?),
        "/page.css" => response(StatusCode::OK, "text/css; charset=utf-8", page::STYLE),
        "/page.js" => response(StatusCode::OK, "text/javascript; charset=utf-8", page::SCRIPT),
        "/icon.svg" => response(StatusCode::OK, "image/svg+xml", page::ICON),
        // These may say why there is no table.
        "/api/diagnostics" => json(&live.diagnostics()?),
        "/api/routes" | "/api/backends" | "/api/certificates" | "/api/explain" if live.version == 0 => {
            text(StatusCode::SERVICE_UNAVAILABLE, "waiting for the first complete table\n")
        }
        "/api/routes" => {
            live.selection(query).map_or_else(refuse, |selection| json(&live.routes(&selection)))
        }
        "/api/backends" => match live.selection(query) {
            Ok(selection) => json(&live.backends(&selection)?),
            Err(cause) => refuse(cause),
        },
        "/api/certificates" => json(&live.certificates()),
        "/api/explain" => live.explain(&Question::decode(query)).map_or_else(refuse, |found| json(&found)),
        _ => text(StatusCode::NOT_FOUND, "try /, /healthz, /readyz or /metrics\n"),
    };
    Some(answer)
}

/// For every response behind the access rule.
pub fn confine(mut answer: Response) -> Response {
    let headers = [
        (CONTENT_SECURITY_POLICY, page::POLICY),
        (CACHE_CONTROL, "no-store"),
        (REFERRER_POLICY, "no-referrer"),
    ];
    answer.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    answer
}

fn refuse(cause: String) -> Response {
    text(StatusCode::BAD_REQUEST, cause + "\n")
}

fn json(value: &impl serde::Serialize) -> Response {
    match serde_json::to_vec(value) {
        Ok(body) => response(StatusCode::OK, "application/json", body),
        Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
    }
}
