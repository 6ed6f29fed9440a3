//! What to use in place of the ingress-nginx flags that we don't take.

use clap::error::{ContextKind, ContextValue, ErrorKind};

const EQUIVALENTS: &[(&str, &str)] = &[
    (
        "validating-webhook validating-webhook-certificate validating-webhook-key disable-full-test",
        "there is no admission webhook. Remove the flag and the ValidatingWebhookConfiguration; errors are \
         reported as Events",
    ),
    (
        "annotations-prefix",
        "only `nginx.ingress.kubernetes.io` is read. If that is its value, remove the flag",
    ),
    ("watch-namespace-selector", "use `--watch-namespace` for one namespace, or watch them all"),
    (
        "report-node-internal-ip-address",
        "a node's external address is published, or else its internal one. Use `--publish-address` to choose",
    ),
    ("disable-leader-election", "use `--update-status=false --record-events=false`, which needs no Lease"),
    ("election-ttl", "use `--lease-duration`"),
    ("disable-sync-events", "use `--record-events=false`"),
    (
        "update-status-on-shutdown status-update-interval",
        "status follows each change and outlives us. Remove the flag",
    ),
    ("apiserver-host certificate-authority", "use `--kubeconfig`"),
    ("healthz-host", "use `--admin-addr`"),
    ("health-check-path health-check-timeout", "probe `/healthz` and `/readyz` on `--admin-addr`"),
    ("post-shutdown-grace-period", "use `--drain-timeout`"),
    ("v logtostderr alsologtostderr", "use `--log-level`"),
    (
        "metrics-per-host metrics-per-undefined-host report-status-classes exclude-socket-metrics time-buckets \
         length-buckets size-buckets bucket-factor max-buckets monitor-max-batch-size",
        "`--nginx-metrics` has fixed labels and buckets. Remove the flag",
    ),
    ("disable-catch-all", "it is not supported. Remove the flag"),
    ("enable-topology-aware-routing enable-ssl-chain-completion", "it is not supported. Remove the flag"),
    ("maxmind-license-key maxmind-edition-ids maxmind-mirror", "GeoIP is not supported"),
    (
        "default-server-port status-port stream-port ssl-passthrough-proxy-port profiler-port profiling \
         internal-logger-address sync-period sync-rate-limit dynamic-configuration-retries deep-inspect",
        "it tunes nginx's controller, and nothing here needs it. Remove the flag",
    ),
];

/// `error`, or one that names our equivalent if it is about a flag of ingress-nginx's.
pub fn with_equivalent(error: clap::Error) -> clap::Error {
    let (ErrorKind::UnknownArgument, Some(ContextValue::String(flag))) =
        (error.kind(), error.get(ContextKind::InvalidArg))
    else {
        return error;
    };
    let name = flag.trim_start_matches('-');
    match EQUIVALENTS.iter().find(|(names, _)| names.split(' ').any(|known| known == name)) {
        Some((_, advice)) => clap::Error::raw(
            error.kind(),
            format!("`{flag}` is ingress-nginx's, and not postern's: {advice}.\n"),
        ),
        None => error,
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::args::ServeFlags;

    fn parse(flags: &str) -> Result<ServeFlags, String> {
        let words = ["serve"].into_iter().chain(flags.split(' '));
        ServeFlags::try_parse_from(words).map_err(|error| with_equivalent(error).to_string())
    }

    #[test]
    fn each_flag_that_we_lack_gets_its_advice() {
        for (names, advice) in EQUIVALENTS {
            for name in names.split(' ') {
                let error = parse(&format!("--{name}=1")).err();
                assert!(error.is_some_and(|error| error.contains(advice)), "{name}");
            }
        }
    }

    #[test]
    fn the_usual_flags_are_taken_as_go_writes_them() {
        let flags = parse(
            "--configmap=edge/nginx --default-ssl-certificate=edge/tls --enable-ssl-passthrough \
             --watch-ingress-without-class=true --ingress-class-by-name=false --enable-annotation-validation=false \
             --http-port=80 --https-port=443 --healthz-port=10255 --shutdown-grace-period=9 \
             --publish-status-address=192.0.2.1",
        )
        .unwrap();
        let options = flags.source.compile.options();
        assert!(options.ssl_passthrough && options.serve_without_class);
        assert!(!options.class_by_name && !options.validate_annotations && !options.allow_snippets);
        assert_eq!(options.default_certificate, "edge/tls".parse().ok());
        assert_eq!((flags.sockets.https_addr.port(), flags.process.drain_delay.as_secs()), (443, 9));
    }
}
