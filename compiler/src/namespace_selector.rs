//! A label selector as kubectl takes it, such as `team=shop,tier in (web,api),!legacy`.

use std::str::FromStr;

use postern_core::spec::Name;

use crate::objects::gateway::{Namespace, Requirement, Selector};

#[derive(Clone, Debug, PartialEq)]
pub struct NamespaceSelector(Selector);

impl Eq for NamespaceSelector {}

impl NamespaceSelector {
    /// `namespace` is the object of that name, if it is known.
    pub fn selects(&self, name: &Name, namespace: Option<&Namespace>) -> bool {
        self.0.selects_namespace(name, namespace)
    }
}

impl FromStr for NamespaceSelector {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut in_list = false;
        let parts = text.split(|next| {
            in_list = next == '(' || (in_list && next != ')');
            next == ',' && !in_list
        });
        let parts = parts.filter(|_| !text.trim().is_empty());
        let match_expressions = parts.map(|part| requirement(part.trim())).collect::<Option<_>>();
        let match_expressions = match_expressions
            .ok_or("write a label selector, such as `team=shop,tier in (web,api),!legacy`")?;
        Ok(Self(Selector { match_expressions, ..Selector::default() }))
    }
}

fn requirement(text: &str) -> Option<Requirement> {
    let (key, operator, values) = if let Some((start, list)) =
        text.strip_suffix(')').and_then(|it| it.split_once('('))
    {
        match start.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => (key, "In", list.split(',').collect()),
            [key, "notin"] => (key, "NotIn", list.split(',').collect()),
            _ => return None,
        }
    } else if let Some((key, value)) = text.split_once("!=") {
        (key, "NotIn", vec![value])
    } else if let Some((key, value)) = text.split_once("==").or(text.split_once('=')) {
        (key, "In", vec![value])
    } else {
        text.strip_prefix('!').map_or((text, "Exists", Vec::new()), |key| (key, "DoesNotExist", Vec::new()))
    };
    let word = |text: &str| {
        text.trim()
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || b"-_./".contains(&it))
            .then(|| Name::from(text.trim()))
    };
    let values = values.into_iter().map(word).collect::<Option<_>>()?;
    Some(Requirement { key: word(key).filter(|key| !key.is_empty())?, operator: operator.into(), values })
}
