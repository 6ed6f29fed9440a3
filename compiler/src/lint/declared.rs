//! Each Ingress's routes as it wrote them, before they were merged with the others'. `check` compares the two.

use std::sync::Arc;

use postern_core::spec::{HostPattern, Route};

use crate::Dialect;
use crate::compile::Compiler;
use crate::objects::Ingress;

pub(crate) struct Declared {
    pub ingress: Arc<Ingress>,
    /// Its class's.
    pub dialect: Dialect,
    pub rules: Vec<DeclaredRule>,
}

pub(crate) struct DeclaredRule {
    pub host: HostPattern,
    pub dialect: Dialect,
    /// None for a canary, whose paths only point at others'.
    routes: Box<[Arc<Route>]>,
}

impl Compiler {
    /// Our Ingresses in the last compile, by namespace and name.
    pub(crate) fn declared(&self) -> Vec<Declared> {
        let declared = self.ingresses.ingresses().map(|translated| {
            let rules = translated.rules.iter().map(|rule| DeclaredRule {
                host: rule.host.clone(),
                dialect: rule.dialect,
                routes: if translated.is_canary { Box::default() } else { rule.routes.clone() },
            });
            Declared {
                ingress: translated.ingress.clone(),
                dialect: translated.standing.dialect,
                rules: rules.collect(),
            }
        });
        declared.collect()
    }
}

impl Declared {
    pub fn routes(&self) -> impl Iterator<Item = (&DeclaredRule, &Route)> {
        self.rules.iter().flat_map(|rule| rule.routes.iter().map(move |route| (rule, &**route)))
    }
}
