//! OpenTelemetry's standard variables. One that is invalid gets a warning, and never keeps postern from serving.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;
use postern_core::spec::{BackendTls, Certificate, Collector, Name, Sampler, Tracing, TrustRoots};

/// Nothing unless they name a collector.
pub fn from_environment() -> Option<Tracing> {
    Variables(&|name| std::env::var(name).ok()).tracing()
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    fn tracing(&self) -> Option<Tracing> {
        let is_off = self.get("OTEL_SDK_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"))
            || self
                .get("OTEL_TRACES_EXPORTER")
                .is_some_and(|all| all.split(',').all(|it| it.trim() != "otlp"));
        let collector = (!is_off).then(|| self.collector())??;
        let mut resource =
            self.read("OTEL_RESOURCE_ATTRIBUTES", "`key=value` pairs", pairs).unwrap_or_default();
        let listed = resource.extract_if(.., |(key, _)| *key == *"service.name").last().map(|(_, name)| name);
        let name = self.get("OTEL_SERVICE_NAME").map(Name::from).or(listed).unwrap_or("postern".into());
        let usual = Tracing::new(collector, name);
        let count = |name| self.read(name, "a count", |text| text.parse().ok()).map(NonZeroUsize::get);
        Some(Tracing {
            sampler: self.sampler().unwrap_or(usual.sampler),
            queue_size: count("OTEL_BSP_MAX_QUEUE_SIZE").unwrap_or(usual.queue_size),
            batch_size: count("OTEL_BSP_MAX_EXPORT_BATCH_SIZE").unwrap_or(usual.batch_size),
            delay: self.time("OTEL_BSP_SCHEDULE_DELAY").unwrap_or(usual.delay),
            resource,
            ..usual
        })
    }

    fn collector(&self) -> Option<Collector> {
        let is_grpc = self.read(&self.exporter("PROTOCOL"), "`grpc` or `http/protobuf`", |text| match text {
            "grpc" => Some(true),
            "http/protobuf" => Some(false),
            _ => None,
        }) == Some(true);
        let name = self.exporter("ENDPOINT");
        let is_insecure =
            self.get(&self.exporter("INSECURE")).is_some_and(|it| it.eq_ignore_ascii_case("true"));
        let url = self.read(&name, "a URL such as `http://collector:4318`", |text| {
            let url: Uri = text.parse().ok()?;
            let has_scheme =
                matches!(url.scheme_str(), Some("http" | "https")) || (is_grpc && url.scheme().is_none());
            (has_scheme && url.host().is_some_and(|host| !host.is_empty())).then_some(url)
        })?;
        let is_secure = url.scheme_str().map_or(!is_insecure, |scheme| scheme == "https");
        let host = Name::from(url.host()?.trim_matches(['[', ']']));
        let usual = Collector::grpc(host.clone(), url.port_u16().unwrap_or(if is_secure { 443 } else { 80 }));
        let path = match name.contains("_TRACES_") {
            true => url.path_and_query().map_or("/", |it| it.as_str()).into(),
            false => format!("{}/v1/traces", url.path().trim_end_matches('/')).into(),
        };
        let headers = self.read(&self.exporter("HEADERS"), "`name=value` pairs", |text| {
            let header = |(name, value): (Name, Name)| {
                Some((HeaderName::try_from(&*name).ok()?, HeaderValue::try_from(&*value).ok()?))
            };
            pairs(text)?.into_iter().map(header).collect()
        });
        Some(Collector {
            path: (!is_grpc).then_some(path),
            tls: is_secure.then(|| Arc::new(self.tls(host))),
            headers: headers.unwrap_or_default(),
            timeout: self.time(&self.exporter("TIMEOUT")).filter(|it| !it.is_zero()).unwrap_or(usual.timeout),
            ..usual
        })
    }

    fn tls(&self, host: Name) -> BackendTls {
        let file = |path: &str| std::fs::read(path).ok();
        let roots = self.read(&self.exporter("CERTIFICATE"), "a file with certificates in PEM", |path| {
            TrustRoots::from_pem(&file(path)?).ok()
        });
        let own = self.read(
            &self.exporter("CLIENT_CERTIFICATE"),
            "a file in PEM that goes with the client key",
            |path| Certificate::from_pem(&file(path)?, &file(&self.get(&self.exporter("CLIENT_KEY"))?)?).ok(),
        );
        BackendTls {
            name: Some(host),
            send_name: true,
            system_roots: roots.is_none(),
            roots: roots.map(Arc::new),
            client_certificate: own.map(Arc::new),
            ..BackendTls::default()
        }
    }

    fn sampler(&self) -> Option<Sampler> {
        self.read(
            "OTEL_TRACES_SAMPLER",
            "`always_on`, `always_off` or `traceidratio`, or one of those after `parentbased_`",
            |text| {
                let text = text.to_ascii_lowercase();
                let root = text.strip_prefix("parentbased_");
                let share = |text: &str| text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
                let ratio = match root.unwrap_or(&text) {
                    "always_on" => 1.0,
                    "always_off" => 0.0,
                    "traceidratio" => {
                        self.read("OTEL_TRACES_SAMPLER_ARG", "a number from 0 to 1", share).unwrap_or(1.0)
                    }
                    _ => return None,
                };
                Some(Sampler { ratio, follows_parent: root.is_some() })
            },
        )
    }

    /// The name of the variable for traces alone, if that is set.
    fn exporter(&self, setting: &str) -> String {
        let own = format!("OTEL_EXPORTER_OTLP_TRACES_{setting}");
        if self.get(&own).is_some() { own } else { format!("OTEL_EXPORTER_OTLP_{setting}") }
    }

    fn time(&self, name: &str) -> Option<Duration> {
        self.read(name, "milliseconds", |text| Some(Duration::from_millis(text.parse::<u32>().ok()?.into())))
    }

    /// The warning leaves the value out, since it may be a credential.
    fn read<T>(&self, name: &str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let parsed = parse(&self.get(name)?);
        if parsed.is_none() {
            tracing::warn!("{name} is not valid, so it is ignored. Fix: set it to {expected}");
        }
        parsed
    }

    fn get(&self, name: &str) -> Option<String> {
        self.0(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }
}

fn pairs(list: &str) -> Option<Vec<(Name, Name)>> {
    let decoded = |text: &str| Some(Name::from(percent_decode_str(text.trim()).decode_utf8().ok()?));
    let pair = |item: &str| item.split_once('=').and_then(|(key, value)| decoded(key).zip(decoded(value)));
    list.split(',').filter(|item| !item.trim().is_empty()).map(pair).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Option<Tracing> {
        let get = |name: &str| {
            variables.iter().find(|it| format!("OTEL_{}", it.0) == name).map(|it| it.1.to_owned())
        };
        Variables(&get).tracing()
    }

    #[test]
    fn only_the_general_endpoint_gets_a_path() {
        let general = ("EXPORTER_OTLP_ENDPOINT", "https://otel.test/base/");
        let collector = read(&[general]).unwrap().collector;
        assert_eq!((collector.port, collector.path.as_deref()), (443, Some("/base/v1/traces")));
        assert!(collector.tls.unwrap().system_roots);
        let collector =
            read(&[general, ("EXPORTER_OTLP_TRACES_ENDPOINT", "http://[::1]:4318/in")]).unwrap().collector;
        assert_eq!((&*collector.host, collector.port, collector.path.as_deref()), ("::1", 4318, Some("/in")));
    }

    #[test]
    fn tracing_can_be_turned_off() {
        let endpoint = ("EXPORTER_OTLP_ENDPOINT", "http://otel.test:4318");
        assert_eq!(read(&[]), None);
        assert_eq!(read(&[endpoint, ("SDK_DISABLED", "TRUE")]), None);
        assert_eq!(read(&[endpoint, ("TRACES_EXPORTER", "none")]), None);
        assert_eq!(read(&[("EXPORTER_OTLP_ENDPOINT", "ftp://otel.test")]), None);
    }

    #[test]
    fn reads_the_sampler_and_the_resource() {
        let tracing = read(&[
            ("EXPORTER_OTLP_ENDPOINT", "otel.test:4317"),
            ("EXPORTER_OTLP_PROTOCOL", "grpc"),
            ("EXPORTER_OTLP_INSECURE", "true"),
            ("EXPORTER_OTLP_HEADERS", "authorization=Basic%20YQ==, x-team=edge"),
            ("TRACES_SAMPLER", "traceidratio"),
            ("TRACES_SAMPLER_ARG", "0.25"),
            ("RESOURCE_ATTRIBUTES", "service.name=door,region=eu%2Cwest"),
            ("BSP_MAX_QUEUE_SIZE", "many"),
        ]);
        let Tracing { collector, sampler, service_name, resource, queue_size, .. } = tracing.unwrap();
        assert_eq!((collector.path, collector.tls), (None, None));
        assert_eq!(collector.headers["authorization"], "Basic YQ==");
        assert_eq!(sampler, Sampler { ratio: 0.25, follows_parent: false });
        assert_eq!(
            (&*service_name, resource, queue_size),
            ("door", vec![("region".into(), "eu,west".into())], 2048)
        );
    }
}
