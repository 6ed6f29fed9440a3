//! Keeps the reference pages equal to what the code declares. `UPDATE_DOCS=1` rewrites them.

use std::collections::BTreeMap;

use clap::{Arg, CommandFactory};
use compiler::Code;
use control::bridge::BridgeMetrics;
use postern_core::spec::Reason;
use proxy::telemetry::{Field, METRICS, NGINX_METRICS};

use crate::commands::Arguments;

#[test]
fn the_page_of_flags_is_current() {
    let mut command = Arguments::command();
    command.build();
    let mut groups: Vec<(&str, Vec<[String; 3]>)> = Vec::new();
    let flags = command.find_subcommand("serve").unwrap().get_arguments();
    for flag in flags.filter(|flag| flag.get_id() != "help" && !flag.is_hide_set()) {
        let heading = flag.get_help_heading().unwrap_or("Other");
        match groups.iter_mut().find(|(known, _)| *known == heading) {
            Some((_, rows)) => rows.push(flag_row(flag)),
            None => groups.push((heading, vec![flag_row(flag)])),
        }
    }
    let mut page =
        "# Flags\n\nThe flags of `postern serve`. Each also reads a variable: `--log-level` reads \
        `POSTERN_LOG_LEVEL`, and so on.\nA time is like `500ms` or `15s`, and a size like `64k` or `1m`.\n"
            .to_owned();
    for (heading, rows) in groups {
        page += &format!("\n## {heading}\n{}", table(["Flag", "Default", "Meaning"], rows));
    }
    keep_current("flags.md", &page);
}

#[test]
#[cfg(target_os = "linux")]
fn the_page_of_metrics_is_current() {
    // A bridge's include all of the control half's.
    let (collectors, _) = crate::admin::port::collectors(BridgeMetrics::default()).unwrap();
    let mut metrics = BTreeMap::from_iter(METRICS.iter().map(|it| (it.name, (it.labels.to_vec(), it.help))));
    for metric in collectors.iter().flat_map(|collector| collector.desc()) {
        let constant = metric.const_label_pairs.iter().map(|pair| pair.name());
        let labels = constant.chain(metric.variable_labels.iter().map(String::as_str));
        metrics.insert(&metric.fq_name, (labels.collect(), &metric.help));
    }
    let rows =
        metrics.into_iter().map(|(name, (labels, help))| [code(name), labels.join(", "), help.to_owned()]);
    let page = "# Metrics\n\n`/metrics` on the admin port serves these. A name that ends in `_total` is a counter, one \
        that ends in\n`_duration_seconds` is a histogram, and the rest are gauges.\n\nNo label holds what a client sent: \
        `host` is the host as it is declared, with `**.` for a Gateway's wildcard.\n`ingress` is the name of the route's \
        object, whatever its kind. A series goes when its object goes.\nThe `reason` of a request \
        is in [Reasons](reasons.md), and the `code` of a diagnostic in [Diagnostics](diagnostics.md).\n";
    let theirs = NGINX_METRICS.iter().map(|it| [code(it.name), it.labels.join(", "), it.help.to_owned()]);
    let nginx = "\n## ingress-nginx's names\n\n`--nginx-metrics` adds these. Each also has the labels `controller_class`, \
        `controller_namespace` and `controller_pod`.\nA canary's traffic keeps its primary's `ingress` and `service`, and \
        has its own backend in `canary`.\nA wildcard host's traffic is counted under its pattern.\n";
    let columns = ["Metric", "Labels", "Meaning"];
    keep_current("metrics.md", &[page, &table(columns, rows), nginx, &table(columns, theirs)].concat());
}

#[test]
fn the_page_of_reasons_is_current() {
    let reasons =
        Reason::ALL.iter().map(|it| [code(it.name()), it.status().as_str().into(), it.meaning().into()]);
    let page = "# Reasons\n\nWhen postern answers a request itself, or cuts a response short, `reason` in the access log and \
        in\n`postern_requests_total` says why. Errors in objects are in [Diagnostics](diagnostics.md).\n";
    keep_current("reasons.md", &(page.to_owned() + &table(["Reason", "Status", "Meaning"], reasons)));
}

#[test]
fn the_page_of_diagnostics_is_current() {
    let codes = |on_request| {
        let codes = Code::ALL.iter().filter(|it| it.is_found_on_request() == on_request);
        let rows = codes.map(|it| [code(it.name()), it.severity().name().into(), it.meaning().into()]);
        table(["Code", "Severity", "Meaning"], rows)
    };
    let page = format!(
        "# Diagnostics\n\nAfter an error, something that was asked for is not served. After a warning, traffic is served, \
         but perhaps not as\nits author meant. [`postern check`](checking.md#check) reports every code here.\n\n\
         ## Found with every table\n\n`serve` logs these, counts them in `postern_diagnostics`, and shows each as an Event \
         whose reason is the code in\nCamelCase.\n{}\n## Found on request\n\nOnly `check` and the \
         [admin page](watching.md#the-admin-page) look for these.\n{}",
        codes(false),
        codes(true),
    );
    keep_current("diagnostics.md", &page);
}

#[test]
fn the_page_of_log_fields_is_current() {
    let rows = Field::ALL.iter().map(|field| [code(field.name()), field.meaning().into()]);
    let page = "# Access log fields\n\nEach request is one line of JSON on stdout. A field without a value is `null`.\n\
        [Monitoring](guides/monitoring.md#access-log) shows how to choose the fields and the requests.\n";
    keep_current("log-fields.md", &(page.to_owned() + &table(["Field", "Meaning"], rows)));
}

fn flag_row(flag: &Arg) -> [String; 3] {
    let (mut usage, help) = (format!("--{}", flag.get_long().unwrap()), flag.get_help().unwrap().to_string());
    let (meaning, described) = help.split_once(" [default: ").unwrap_or((&help, ""));
    let (mut meaning, mut default) = (meaning.to_owned(), described.trim_end_matches(']').to_owned());
    if flag.get_action().takes_values() {
        usage += &format!(" {}", flag.get_value_names().unwrap()[0]);
        default.extend(flag.get_default_values().iter().map(|value| code(value.to_str().unwrap())));
        let choices = Vec::from_iter(flag.get_possible_values().iter().map(|value| code(value.get_name())));
        meaning.extend(
            (!choices.is_empty() && !usage.ends_with("BOOL")).then(|| format!(": {}", choices.join(", "))),
        );
    }
    [code(&usage), default, meaning]
}

fn code(text: &str) -> String {
    format!("`{text}`")
}

fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows =
        rows.into_iter().map(|row| format!("| {} |\n", row.map(|cell| cell.replace('|', "\\|")).join(" | ")));
    format!("\n| {} |\n{}|\n{}", head.join(" | "), "|---".repeat(N), String::from_iter(rows))
}

fn keep_current(name: &str, page: &str) {
    let path = format!("{}/docs/{name}", env!("CARGO_MANIFEST_DIR"));
    let page = format!("<!-- Generated by `UPDATE_DOCS=1 cargo test --workspace --bins`. -->\n{page}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    assert_eq!(std::fs::read_to_string(path).unwrap(), page, "run with UPDATE_DOCS=1");
}
