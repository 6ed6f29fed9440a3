//! An Ingress that takes a share of another's traffic.

use http::HeaderName;
use postern_core::spec::{Case, Condition, Name, Pattern, Steer, Template, Test, Variable};
use thin_vec::ThinVec;

use super::{Annotations, Group, NGINX, set, tuning};
use crate::values::{boolean, choice, header_name, integer, pattern, token, word};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Canary {
    pub is_on: bool,
    pub ignores_affinity: bool,
    weight: u32,
    total: u32,
    header: Option<HeaderName>,
    header_value: Option<Name>,
    header_pattern: Option<Pattern>,
    cookie: Option<Name>,
}

pub(super) const GROUP: Group = Group {
    title: "Canaries",
    introduction: "A canary needs an ordinary Ingress with the same host, path and type, whose other annotations it \
                   takes. An affinity cookie decides first, then the header, the cookie and the weight. The oldest \
                   canary counts. In the ingress-nginx dialect it splits every route to the primary's Service port.",
    annotations: &[
        tuning("canary", "true", set!(canary.is_on = boolean))
            .convertible()
            .doc("Makes the Ingress a canary."),
        tuning("canary-weight", "20", set!(canary.weight = integer::<u32>))
            .convertible()
            .doc("Its share of the total (0)."),
        tuning("canary-weight-total", "1000", set!(canary.total = integer::<u32>))
            .convertible()
            .doc("The total, at least 100."),
        tuning("canary-by-header", "X-Canary", set!(canary.header = header_name))
            .convertible()
            .doc("A header whose value `always` or `never` decides."),
        tuning("canary-by-header-value", "beta", set!(canary.header_value = word))
            .convertible()
            .doc("Instead, this value chooses the canary."),
        tuning(
            "canary-by-header-pattern",
            "^beta-",
            set!(canary.header_pattern = |value| pattern(value.trim(), Case::Sensitive)),
        )
        .convertible()
        .doc("Without a value, a match of this regex chooses the canary."),
        tuning("canary-by-cookie", "beta", set!(canary.cookie = token))
            .convertible()
            .doc("A cookie whose value `always` or `never` decides."),
        tuning(
            "affinity-canary-behavior",
            "legacy",
            set!(canary.ignores_affinity = |value| choice(value, BEHAVIOURS)),
        )
        .doc(
            "With `sticky` (default) the canary takes the primary's affinity, and with `legacy` it does not.",
        ),
    ],
};

const BEHAVIOURS: &[(&str, bool)] = &[("sticky", false), ("legacy", true)];

impl Canary {
    /// Reads the one annotation, for those who must know before the rest are parsed.
    pub fn is_asked_by(annotations: &Annotations) -> bool {
        annotations.with_prefix(NGINX, "canary").is_some_and(|value| boolean(value) == Ok(true))
    }

    /// The primary's and the canary's.
    pub(crate) fn weights(&self) -> (u32, u32) {
        let total = self.total.max(100);
        (total.saturating_sub(self.weight), self.weight.min(total))
    }

    pub(crate) fn steers(&self) -> ThinVec<Steer> {
        let equals = |text: &str| Test::Equals(Template::literal(text));
        let always_or_never = || vec![(equals("always"), true), (equals("never"), false)];
        let header_tests = match (&self.header_value, &self.header_pattern) {
            (Some(value), _) => vec![(equals(value), true)],
            (None, Some(pattern)) => vec![(Test::Matches(pattern.clone()), true)],
            (None, None) => always_or_never(),
        };
        let header = self.header.clone().map(|name| (Variable::Header(name), header_tests));
        let cookie = self.cookie.clone().map(|name| (Variable::Cookie(name), always_or_never()));
        let steers = header.into_iter().chain(cookie).flat_map(|(subject, tests)| {
            let steer = move |(test, to_canary)| Steer {
                condition: Condition::new(subject.clone(), test),
                to_canary,
            };
            tests.into_iter().map(steer)
        });
        steers.collect()
    }
}
