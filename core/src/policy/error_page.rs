//! Where an error leads, in place of its own response.

use bytes::Bytes;
use http::StatusCode;

use super::{LocalResponse, Variables, is_never_in_target, redirect, script};
use crate::request::{Request, has_dot_segment, push_escaped};
use crate::spec::{ErrorPages, ErrorRedirect, ErrorTarget, PageStatus, Policies, Reason, Route, Template};

/// A backend's status, or our own response.
pub type Error<'a> = Result<StatusCode, &'a LocalResponse>;

#[derive(Clone, Copy)]
pub enum Handler<'a> {
    SignIn(&'a Template),
    Redirect(&'a ErrorRedirect),
    Backend(&'a ErrorPages),
}

#[inline]
pub fn handler<'a>(policies: &'a Policies, error: Error<'_>) -> Option<Handler<'a>> {
    let upstream = &*policies.upstream;
    let status = match error {
        Ok(status) => upstream.intercepts_errors.then_some(status)?,
        // A rule that gives its own text has already chosen the page.
        Err(own) if own.body.is_some() || matches!(own.reason, Reason::ClientClosed | Reason::HungUp) => {
            return None;
        }
        Err(own) => own.status,
    };
    let sign_in = policies.access.external_auth.as_ref().and_then(|auth| auth.sign_in.as_ref());
    let sign_in = sign_in.filter(|_| upstream.signs_in_on_401 && status == StatusCode::UNAUTHORIZED);
    // A closed route must not lead to an open one.
    let is_closed = error.is_err_and(|own| own.reason == Reason::RouteClosed);
    let redirect = upstream.error_redirects.iter().find(|it| it.statuses.contains(&status) && !is_closed);
    let pages = upstream.error_pages.as_deref().filter(|pages| pages.statuses.contains(&status));
    sign_in.map(Handler::SignIn).or(redirect.map(Handler::Redirect)).or(pages.map(Handler::Backend))
}

pub fn sign_in(page: &Template, policies: &Policies, variables: &Variables<'_>) -> LocalResponse {
    let redirect =
        |location| redirect::to(StatusCode::FOUND, location, false, &policies.routing, variables.request);
    variables
        .expand(page)
        .map_or_else(Into::into, |it| LocalResponse { reason: Reason::SignIn, ..redirect(it) })
}

/// `Ok` means that the request must be routed again, and that [`page_status`] applies to the result.
pub fn follow(
    page: &ErrorRedirect,
    error: Error<'_>,
    (policies, route): (&Policies, Option<&Route>),
    request: &mut Request,
) -> Result<(), LocalResponse> {
    match &page.target {
        ErrorTarget::Location(template) => {
            let location = Variables::new(request, route).expand(template)?;
            if !location.starts_with(b"/") {
                let status =
                    page_status(page, error).filter(|it| matches!(it.as_u16(), 301..=303 | 307 | 308));
                return Err(redirect::to(
                    status.unwrap_or(StatusCode::FOUND),
                    location,
                    false,
                    &policies.routing,
                    request,
                ));
            } else if location.split(|byte| *byte == b'?').next().is_some_and(has_dot_segment) {
                return Err(Reason::UnsafeRewrite.into());
            }
            let mut target = Vec::new();
            push_escaped(&location, is_never_in_target, &mut target);
            Ok(request.redirect_internally(target.into())?)
        }
        ErrorTarget::Named(_, location) => {
            // Only after a `return` is the body sure to be unread.
            if !error.is_err_and(|own| own.reason == Reason::FixedResponse) {
                request.redirect_internally(Bytes::copy_from_slice(request.current_target().as_bytes()))?;
            }
            script::enter(location, route, request)
                .map_err(|own| with_status(own, page_status(page, error)))?;
            request.scope_mut().skips_host_script = true;
            Ok(())
        }
    }
}

/// What replaces the status of the page's own response.
pub fn page_status(page: &ErrorRedirect, error: Error<'_>) -> Option<StatusCode> {
    match page.page_status {
        PageStatus::OfError => Some(error.unwrap_or_else(|own| own.status)),
        PageStatus::OfPage => None,
        PageStatus::Fixed(status) => Some(status),
    }
}

/// A page that is itself an error or a redirect keeps its status.
pub fn with_status(own: LocalResponse, status: Option<StatusCode>) -> LocalResponse {
    LocalResponse { status: status.filter(|_| own.body.is_some()).unwrap_or(own.status), ..own }
}
