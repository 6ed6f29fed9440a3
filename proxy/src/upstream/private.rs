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

use super::pool::{EndpointPool, Pool};
use super::{Backend, Endpoint};
use crate::net::budget::{Holder, client_holder};

const SCHEMES: [&[u8]; 3] = [b"ntlm", b"negotiate", b"kerberos"];
const MAX_LANES: usize = 64;

/// Dropping it closes the connections.
#[derive(Default)]
pub struct PrivatePools {
    /// Each with its client's address, since a trusted proxy sends many clients' requests on one connection.
    endpoint_pools: RefCell<Vec<(IpAddr, Rc<EndpointPool>)>>,
    uses: Cell<u64>,
}

/// The client that a request is sent for.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub address: IpAddr,
    pub private: &'a PrivatePools,
}

impl PrivatePools {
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
        self.search(|endpoint_pool| endpoint_pool.endpoint().filter(is_member))
    }

    pub(super) fn private_pool(
        self,
        endpoint: &Arc<Endpoint>,
        transport: &Transport,
    ) -> Option<Rc<EndpointPool>> {
        self.search(|endpoint_pool| {
            endpoint_pool.leads_to(endpoint, transport).then(|| endpoint_pool.clone())
        })
        .inspect(|_| self.private.count_use())
    }

    pub(super) fn open_private_pool(
        self,
        pool: &Pool,
        endpoint: &Arc<Endpoint>,
        transport: &Transport,
    ) -> Rc<EndpointPool> {
        self.private_pool(endpoint, transport).unwrap_or_else(|| {
            let (endpoint_pool, mut endpoint_pools) =
                (pool.private_pool(endpoint, transport), self.private.endpoint_pools.borrow_mut());
            endpoint_pools.retain(|(_, endpoint_pool)| endpoint_pool.is_alive());
            if endpoint_pools.len() == MAX_LANES {
                endpoint_pools.remove(0);
            }
            endpoint_pools.push((self.address, endpoint_pool.clone()));
            self.private.count_use();
            endpoint_pool
        })
    }

    fn search<T>(self, find: impl Fn(&Rc<EndpointPool>) -> Option<T>) -> Option<T> {
        let endpoint_pools = self.private.endpoint_pools.borrow();
        let own = endpoint_pools
            .iter()
            .rev()
            .filter(|(address, endpoint_pool)| *address == self.address && endpoint_pool.is_alive());
        own.map(|(_, endpoint_pool)| endpoint_pool).find_map(find)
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
