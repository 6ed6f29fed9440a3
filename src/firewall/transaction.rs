//! One request's way through libmodsecurity's phases.

use std::sync::Arc;

use http::{HeaderMap, StatusCode, Version};
use modsecurity::ModSecurityResult;
use modsecurity::transaction::Transaction as Native;
use postern_core::spec::{InspectedHead, Intervention, Transaction};

use super::{ENGINE, LoadedRules};

self_cell::self_cell!(
    pub(super) struct Inspection {
        owner: (Arc<LoadedRules>, String),
        #[covariant]
        dependent: Native,
    }
);

impl Inspection {
    pub(super) fn begin(rules: Arc<LoadedRules>, head: &InspectedHead) -> Result<Self, Intervention> {
        let InspectedHead { id, client, server, method, target, version, headers } = head;
        let inspection = Self::try_new((rules, id.clone()), |(rules, id)| {
            ENGINE.library.transaction_builder().with_rules(&rules.0).with_logging(log).with_id(id).build()
        });
        let version = match *version {
            Version::HTTP_10 => "1.0",
            Version::HTTP_2 => "2.0",
            _ => "1.1",
        };
        let mut inspection = inspection.map_err(|_| Intervention::Failed)?;
        inspection.step(|native| {
            let [from, to] = [client, server].map(|it| it.ip().to_string());
            native.process_connection(&from, client.port().into(), &to, server.port().into())?;
            native.process_uri(target, method.as_str(), version)?;
            each_header(headers, |name, value| native.add_request_header(name, value))?;
            native.process_request_headers()
        })?;
        Ok(inspection)
    }

    /// A rule's verdict comes before an error, since a body over its limit gives both.
    fn step<T>(
        &mut self,
        step: impl FnOnce(&mut Native<'_>) -> ModSecurityResult<T>,
    ) -> Result<T, Intervention> {
        self.with_dependent_mut(|_, native| {
            let result = step(native);
            let Some(verdict) = native.intervention() else {
                return result.map_err(|_| Intervention::Failed);
            };
            log(verdict.log());
            let _ = native.process_logging();
            let status = u16::try_from(verdict.status()).ok().filter(|status| (201..600).contains(status));
            Err(Intervention::Deny {
                status: status.and_then(|it| StatusCode::from_u16(it).ok()).unwrap_or(StatusCode::FORBIDDEN),
                location: verdict.url().map(str::to_owned),
            })
        })
    }
}

impl Transaction for Inspection {
    fn add_request_body(&mut self, part: &[u8]) -> Result<usize, Intervention> {
        self.step(|native| {
            // It reports a body that it has cut at its limit as a failure, which the length shows.
            let _ = native.append_request_body(part);
            Ok(native.get_request_body_length())
        })
    }

    fn end_request(&mut self) -> Result<(), Intervention> {
        self.step(|native| native.process_request_body())
    }

    fn begin_response(&mut self, status: StatusCode, headers: &HeaderMap) -> Result<(), Intervention> {
        self.step(|native| {
            each_header(headers, |name, value| native.add_response_header(name, value))?;
            native.process_response_headers(status.as_u16().into(), "HTTP 1.1")
        })
    }

    fn add_response_body(&mut self, part: &[u8]) -> Result<usize, Intervention> {
        self.step(|native| {
            let _ = native.append_response_body(part);
            Ok(native.get_response_body_length())
        })
    }

    fn end_response(&mut self) -> Result<(), Intervention> {
        self.step(|native| native.process_response_body())?;
        self.step(|native| native.process_logging())
    }
}

fn each_header(
    headers: &HeaderMap,
    mut add: impl FnMut(&str, &str) -> ModSecurityResult<()>,
) -> ModSecurityResult<()> {
    headers
        .iter()
        .try_for_each(|(name, value)| add(name.as_str(), &String::from_utf8_lossy(value.as_bytes())))
}

/// The library has escaped what is not printable ASCII.
fn log(line: Option<&str>) {
    if let Some(line) = line {
        tracing::warn!("{line}");
    }
}
