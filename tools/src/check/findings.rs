//! What `check` found, as data. Its JSON is released behaviour.

use compiler::lint::{Note, Report};
use compiler::{Diagnostic, Severity, lint};
use serde::Serialize;

use super::excerpt::Excerpts;

#[derive(Serialize)]
pub struct Findings {
    pub ingresses: usize,
    pub gateways: usize,
    pub routes: usize,
    pub errors: usize,
    pub warnings: usize,
    pub diagnostics: Vec<Finding>,
    pub notes: Vec<Note>,
    pub ingress_nginx: Option<Migration>,
}

#[derive(Serialize)]
pub struct Finding {
    pub severity: &'static str,
    pub code: &'static str,
    pub object: Option<String>,
    pub field: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The line's text, where that is safe to show.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    pub cause: String,
    pub fix: String,
}

#[derive(Serialize)]
pub struct Migration {
    pub needs_dialect_flag: bool,
    pub ingresses: usize,
    pub unchanged: usize,
    pub needs: Vec<Need>,
    pub regex_hosts: Vec<RegexHost>,
}

#[derive(Serialize)]
pub struct Need {
    pub object: String,
    pub code: &'static str,
    pub field: Option<String>,
    pub fix: String,
}

#[derive(Serialize)]
pub struct RegexHost {
    pub host: String,
    pub caused_by: Vec<Culprit>,
    pub widened: Vec<Bystander>,
}

#[derive(Serialize)]
pub struct Culprit {
    pub object: String,
    pub annotation: &'static str,
}

#[derive(Serialize)]
pub struct Bystander {
    pub object: String,
    pub path: String,
}

impl Findings {
    pub fn new(report: Report) -> Self {
        Self::judged(report, Diagnostic::severity)
    }

    /// With other severities than the codes have.
    pub fn judged(report: Report, severity: impl Fn(&Diagnostic) -> Severity) -> Self {
        let count = |wanted| report.diagnostics.iter().filter(|found| severity(found) == wanted).count();
        let mut excerpts = Excerpts::default();
        let with_source = |found: &Diagnostic| Finding {
            severity: severity(found).name(),
            source: excerpts.of(found),
            ..Finding::new(found)
        };
        Self {
            ingresses: report.ingresses,
            gateways: report.gateways,
            routes: report.routes,
            errors: count(Severity::Error),
            warnings: count(Severity::Warning),
            diagnostics: report.diagnostics.iter().map(|found| &**found).map(with_source).collect(),
            notes: report.notes,
            ingress_nginx: report.migration.as_ref().map(Migration::new),
        }
    }
}

impl Finding {
    pub fn new(found: &Diagnostic) -> Self {
        Self {
            severity: found.severity().name(),
            code: found.code.name(),
            object: found.object.as_ref().map(ToString::to_string),
            field: found.field.as_ref().map(ToString::to_string),
            file: found.place.as_ref().map(|place| place.file.to_string()),
            line: found.place.as_ref().map(|place| place.line),
            source: None,
            cause: found.cause.clone(),
            fix: found.fix.clone(),
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error.name()
    }

    pub fn place(&self) -> Option<String> {
        Some(format!("{}:{}", self.file.as_ref()?, self.line?))
    }
}

impl Migration {
    fn new(migration: &lint::Migration) -> Self {
        let needs = migration.needs.iter().flat_map(|(object, needs)| {
            needs.iter().map(move |need| Need {
                object: object.to_string(),
                code: need.code.name(),
                field: need.field.as_ref().map(ToString::to_string),
                fix: need.fix.clone(),
            })
        });
        Self {
            needs_dialect_flag: migration.needs_dialect_flag,
            ingresses: migration.ingresses,
            unchanged: migration.unchanged(),
            needs: needs.collect(),
            regex_hosts: migration.regex_hosts.iter().map(RegexHost::new).collect(),
        }
    }
}

impl RegexHost {
    fn new(host: &lint::RegexHost) -> Self {
        let caused_by = host
            .caused_by
            .iter()
            .map(|(object, annotation)| Culprit { object: object.to_string(), annotation });
        let widened = host
            .widened
            .iter()
            .map(|it| Bystander { object: it.object.to_string(), path: it.declared_path.to_string() });
        Self { host: host.host.to_string(), caused_by: caused_by.collect(), widened: widened.collect() }
    }
}
