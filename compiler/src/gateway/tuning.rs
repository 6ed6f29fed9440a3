//! A rule's timeouts, retries and sessions. After an error, the defaults hold.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use postern_core::spec::{Affinity, Balance, Deadlines, Name, Policies, Retry};

use super::error::ConditionError;
use crate::diagnostic::quoted;
use crate::objects::gateway::{RetryRule, SessionPersistence, Timeouts};
use crate::values::header_name;

/// What `0s` stands for, and the longest that any duration may be.
const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);
/// A deadline bounds a response, so the limit on silence is left only with tunnels, which have none.
const LEAST_SILENCE: Duration = Duration::from_secs(3600);
const USUAL_RETRIES: i32 = 2;

pub(super) fn timeouts(written: &Timeouts, policies: &mut Policies) -> Result<(), ConditionError> {
    let [request, attempt] = [duration(&written.request)?, duration(&written.backend_request)?];
    let deadlines = Deadlines {
        request: request.filter(|it| !it.is_zero()),
        attempt: attempt.filter(|it| !it.is_zero()),
    };
    let shortest = deadlines.request.into_iter().chain(deadlines.attempt).min();
    let silence = request.or(attempt).map(|_| shortest.map_or(FOREVER, |limit| limit.max(LEAST_SILENCE)));
    (policies.upstream.timeouts.read, policies.upstream.timeouts.send) = (silence, silence);
    policies.upstream.deadlines = shortest.map(|_| Box::new(deadlines));
    Ok(())
}

pub(super) fn retry(written: &RetryRule, policies: &mut Policies) -> Result<(), ConditionError> {
    let status = |code: &i32| {
        let status =
            u16::try_from(*code).ok().filter(|code| (400..600).contains(code)).map(StatusCode::from_u16);
        status.and_then(Result::ok).ok_or_else(|| {
            ConditionError::unsupported(format!("{code} is not an error's status"), "use one from 400 to 599")
        })
    };
    policies.upstream.retry = Some(Arc::new(Retry {
        attempts: u8::try_from(written.attempts.unwrap_or(USUAL_RETRIES).max(0))
            .unwrap_or(u8::MAX)
            .saturating_add(1),
        within: None,
        backoff: duration(&written.backoff)?,
        on_error: true,
        on_timeout: true,
        on_bad_response: false,
        on_statuses: written.codes.iter().map(status).collect::<Result<_, _>>()?,
        non_idempotent: false,
    }));
    Ok(())
}

/// `usual_name` is for a session that names none.
pub(super) fn session(written: &SessionPersistence, usual_name: &str) -> Result<Balance, ConditionError> {
    let refuse = |cause: &str, fix: &str| ConditionError::unsupported(cause, fix);
    let name = written.session_name.as_deref().unwrap_or(usual_name);
    let is_header = match written.r#type.as_deref() {
        None | Some("Cookie") => false,
        Some("Header") => true,
        Some(_) => {
            return Err(refuse("its `sessionPersistence` has an unknown type", "use Cookie or Header"));
        }
    };
    let lifetime = duration(&written.absolute_timeout)?.filter(|time| !time.is_zero());
    let is_permanent = written.cookie_config.lifetime_type.as_deref() == Some("Permanent");
    header_name(name).map_err(|_| refuse("its `sessionName` is not valid", "use letters, digits and `-`"))?;
    Ok(Balance::Cookie(Arc::new(Affinity {
        name: name.into(),
        path: "/".into(),
        domain: None,
        expires: None,
        max_age: lifetime.filter(|_| is_permanent),
        same_site: Some("Lax".into()),
        spare_old_browsers: false,
        always_secure: false,
        persistent: true,
        change_on_failure: true,
        is_header,
        lifetime,
    })))
}

fn duration(written: &Option<Name>) -> Result<Option<Duration>, ConditionError> {
    let parse = |text: &str| {
        let error = |_| {
            ConditionError::unsupported(
                format!("{} is not a duration", quoted(text)),
                "write one such as `1m30s` or `500ms`",
            )
        };
        humantime::parse_duration(text).map(|duration| duration.min(FOREVER)).map_err(error)
    };
    written.as_deref().map(parse).transpose()
}
