//! What to use in place of the ingress-nginx flags that we don't take.

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

const EQUIVALENTS: &[(&str, &str)] = &[
    (
        "validating-webhook validating-webhook-certificate validating-webhook-key disable-full-test",
        "postern has a webhook of its own, which the chart sets up. Remove the flag",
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
        "metrics-per-undefined-host report-status-classes exclude-socket-metrics time-buckets \
         length-buckets size-buckets bucket-factor max-buckets monitor-max-batch-size",
        "`--nginx-metrics` has fixed labels and buckets. Remove the flag",
    ),
    (
        "enable-ssl-chain-completion",
        "nothing is fetched. Put the whole chain in the Secret, and remove the flag",
    ),
    (
        "maxmind-license-key maxmind-edition-ids maxmind-mirror maxmind-retries-count maxmind-retries-timeout",
        "nothing is downloaded. Mount the databases, as `geoipupdate` keeps them, at `--geoip-dir`",
    ),
    (
        "default-server-port status-port stream-port ssl-passthrough-proxy-port profiler-port profiler-address profiling \
         internal-logger-address sync-period sync-rate-limit dynamic-configuration-retries deep-inspect",
        "it tunes nginx's controller, and nothing here needs it. Remove the flag",
    ),
];

/// Takes those flags, so that `check` can be given the old controller's. It holds the advice for each that was given.
pub struct ForeignFlags(pub Vec<String>);

impl Args for ForeignFlags {
    fn augment_args(command: Command) -> Command {
        command.args(all().map(|(name, _)| Arg::new(name).long(name).num_args(0..=1).hide(true)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for ForeignFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(
            all().filter(|(name, _)| matches.contains_id(name)).map(|(name, it)| advice(name, it)).collect(),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

/// The process's arguments. Those of `check` may be pasted from the old controller's Pod, with its program's name
/// and the `$(POD_NAMESPACE)` that a kubelet would have filled in.
pub fn arguments() -> Vec<OsString> {
    let mut all = Vec::from_iter(std::env::args_os());
    if all.get(1).is_some_and(|command| command == "check") {
        let namespace = std::env::var("POD_NAMESPACE").unwrap_or_else(|_| "ingress-nginx".to_owned());
        all.retain(|argument| argument != "/nginx-ingress-controller");
        for argument in &mut all {
            if let Some(text) = argument.to_str() {
                *argument = text.replace("$(POD_NAMESPACE)", &namespace).into();
            }
        }
    }
    all
}

/// `error`, or one that names our equivalent if it is about a flag of ingress-nginx's.
pub fn with_equivalent(error: clap::Error) -> clap::Error {
    let (ErrorKind::UnknownArgument, Some(ContextValue::String(flag))) =
        (error.kind(), error.get(ContextKind::InvalidArg))
    else {
        return error;
    };
    let name = flag.trim_start_matches('-');
    match equivalent(name) {
        Some(found) => clap::Error::raw(error.kind(), advice(name, found) + ".\n"),
        None => error,
    }
}

/// What to do in place of one of those flags.
pub fn equivalent(name: &str) -> Option<&'static str> {
    all().find(|(known, _)| *known == name).map(|(_, advice)| advice)
}

fn all() -> impl Iterator<Item = (&'static str, &'static str)> {
    EQUIVALENTS.iter().flat_map(|&(names, advice)| names.split(' ').map(move |name| (name, advice)))
}

pub fn advice(name: &str, equivalent: &str) -> String {
    format!("`--{name}` is ingress-nginx's, and not postern's: {equivalent}")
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
