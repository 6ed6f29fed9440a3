//! Backend connections that belong to one client's connection.
//!
//! NTLM and Negotiate sign a connection in, not a request. Whoever used it next would be that user, and the
//! steps of a sign-in work only if they all take the same one.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, Response, StatusCode};

use super::pool::{Lane, Pool};
use super::{Backend, Endpoint};
use crate::spec::Transport;

const SCHEMES: [&[u8]; 3] = [b"ntlm", b"negotiate", b"kerberos"];
const MAX_LANES: usize = 64;

/// Dropping it closes the connections.
#[derive(Default)]
pub struct PrivateLanes(RefCell<Vec<Rc<Lane>>>);

impl PrivateLanes {
    /// The endpoint of `backend` that this client has a connection to.
    pub fn endpoint_of(&self, backend: &Backend) -> Option<Arc<Endpoint>> {
        let lanes = self.0.borrow();
        let mut endpoints = lanes.iter().rev().filter(|lane| lane.is_alive()).filter_map(|it| it.endpoint());
        endpoints.find(|own| backend.members().endpoints.iter().any(|member| Arc::ptr_eq(member, own)))
    }

    pub(super) fn find(&self, endpoint: &Arc<Endpoint>, transport: &Transport) -> Option<Rc<Lane>> {
        self.0.borrow().iter().find(|lane| lane.is_alive() && lane.leads_to(endpoint, transport)).cloned()
    }

    pub(super) fn open(&self, pool: &Pool, endpoint: &Arc<Endpoint>, transport: &Transport) -> Rc<Lane> {
        self.find(endpoint, transport).unwrap_or_else(|| {
            let (lane, mut lanes) = (pool.private_lane(endpoint, transport), self.0.borrow_mut());
            lanes.retain(Lane::is_alive);
            if lanes.len() == MAX_LANES {
                lanes.remove(0);
            }
            lanes.push(lane.clone());
            lane
        })
    }
}

/// Whether a request with these headers signs its connection in.
pub fn signs_in(headers: &HeaderMap) -> bool {
    headers.get_all(AUTHORIZATION).iter().any(|value| names_scheme(value.as_bytes()))
}

/// Whether the response asks its connection to sign in.
pub fn challenges(response: &Response<()>) -> bool {
    response.status() == StatusCode::UNAUTHORIZED
        && (response.headers().get_all(WWW_AUTHENTICATE).iter())
            .any(|value| value.as_bytes().split(|byte| *byte == b',').any(names_scheme))
}

fn names_scheme(value: &[u8]) -> bool {
    let value = value.trim_ascii_start();
    SCHEMES.iter().any(|scheme| value.get(..scheme.len()).is_some_and(|it| it.eq_ignore_ascii_case(scheme)))
}
