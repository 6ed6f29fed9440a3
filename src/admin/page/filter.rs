//! Which rows the filter keeps, and in what order.

use std::collections::HashSet;

use http::Method;
use postern_core::request::HostName;
use tools::explain::Query;

use super::row::Row;
use crate::admin::live::Live;

const MAX_WORDS: usize = 8;

/// A row must have every word.
pub struct Filter(Vec<Word>);

struct Word {
    text: String,
    /// If it is a URL or a host's name: that name, and the hosts and backends that serve it.
    host: Option<(String, HashSet<String>)>,
}

impl Filter {
    pub fn new(text: &str, live: &Live) -> Self {
        let word = |text: &str| {
            let query =
                Query::parse(Method::GET, text).ok().filter(|_| text.contains('.') || text.contains("://"));
            let name =
                query.and_then(|query| HostName::parse(query.host).ok()).map(|host| host.name().to_owned());
            let host = name.filter(|name| name.contains('.') || text.contains("://"));
            Word { text: text.to_lowercase(), host: host.map(|name| (name.clone(), live.serving(&name))) }
        };
        Self(text.split_whitespace().take(MAX_WORDS).map(word).collect())
    }

    pub fn apply<'a>(&self, rows: &'a [Row]) -> Vec<&'a Row> {
        let rank = |row: &Row| self.0.iter().map(|word| word.rank(row)).sum::<Option<u8>>();
        let mut ranked = Vec::from_iter(rows.iter().filter_map(|row| Some((rank(row)?, row))));
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, row)| row).collect()
    }
}

impl Word {
    /// The lowest is the best.
    fn rank(&self, row: &Row) -> Option<u8> {
        let of_subject = |subject: &String| {
            let (name, serving) = self.host.as_ref()?;
            let is_parent = |parent: &str| name.split_once('.').is_some_and(|(_, own)| own == parent);
            match &**subject {
                exact if exact == name => Some(0),
                "*" => serving.contains(subject).then_some(3),
                other => {
                    (serving.contains(other) || other.strip_prefix("*.").is_some_and(is_parent)).then_some(1)
                }
            }
        };
        row.subjects.iter().filter_map(of_subject).chain(row.words.contains(&self.text).then_some(2)).min()
    }
}
