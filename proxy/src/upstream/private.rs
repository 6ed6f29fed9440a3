//! Backend connections that belong to one client's connection.
//!
//! NTLM and Negotiate sign a connection in, not a request. Whoever used it next would be that user, and the
//! steps of a sign-in work only if they all take the same one.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, Response, StatusCode};
use postern_core::spec::Transport;

use super::pool::{Lane, Pool};
use super::{Backend, Endpoint};
use crate::net::budget::{Holder, client_holder};

const SCHEMES: [&[u8]; 3] = [b"ntlm", b"negotiate", b"kerberos"];
const MAX_LANES: usize = 64;

/// Dropping it closes the connections.
#[derive(Default)]
pub struct PrivateLanes {
    /// Each with its client's address, since a trusted proxy sends many clients' requests on one connection.
    lanes: RefCell<Vec<(IpAddr, Rc<Lane>)>>,
    uses: Cell<u64>,
}

/// The client that a request is sent for.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub address: IpAddr,
    pub private: &'a PrivateLanes,
}

impl PrivateLanes {
    /// Grows whenever a request takes a private connection, or makes one private.
    pub fn uses(&self) -> u64 {
        self.uses.get()
    }

    fn count_use(&self) {
        self.uses.set(self.uses.get() + 1);
    }
}

impl Caller<'_> {
    pub fn holder(self) -> Holder {
        client_holder(self.address)
    }

    /// The endpoint of `backend` that this client has a private connection to.
    pub fn private_endpoint(self, backend: &Backend) -> Option<Arc<Endpoint>> {
        let is_member = |own: &Arc<_>| backend.members().endpoints.iter().any(|it| Arc::ptr_eq(it, own));
        self.search(|lane| lane.endpoint().filter(is_member))
    }

    pub(super) fn private_lane(self, endpoint: &Arc<Endpoint>, transport: &Transport) -> Option<Rc<Lane>> {
        self.search(|lane| lane.leads_to(endpoint, transport).then(|| lane.clone()))
            .inspect(|_| self.private.count_use())
    }

    pub(super) fn open_lane(self, pool: &Pool, endpoint: &Arc<Endpoint>, transport: &Transport) -> Rc<Lane> {
        self.private_lane(endpoint, transport).unwrap_or_else(|| {
            let (lane, mut lanes) = (pool.private_lane(endpoint, transport), self.private.lanes.borrow_mut());
            lanes.retain(|(_, lane)| lane.is_alive());
            if lanes.len() == MAX_LANES {
                lanes.remove(0);
            }
            lanes.push((self.address, lane.clone()));
            self.private.count_use();
            lane
        })
    }

    fn search<T>(self, find: impl Fn(&Rc<Lane>) -> Option<T>) -> Option<T> {
        let lanes = self.private.lanes.borrow();
        let own = lanes.iter().rev().filter(|(address, lane)| *address == self.address && lane.is_alive());
        own.map(|(_, lane)| lane).find_map(find)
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
