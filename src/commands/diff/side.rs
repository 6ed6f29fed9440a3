//! What `--old` and `--new` may name.

use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail, ensure};
use tools::diff::answers::Answers;

use crate::client::Address;

#[derive(PartialEq)]
pub enum Side {
    Files(Vec<PathBuf>),
    Cluster {
        context: Option<String>,
    },
    /// At most one address for each scheme.
    Proxy(Vec<Address>),
    Saved(PathBuf),
}

impl Side {
    /// A flag's values: any number of paths, an address for each scheme, or one of anything else.
    pub fn parse(values: &[String]) -> anyhow::Result<Self> {
        let mut sides = values.iter().map(|value| Self::one(value));
        let first = sides.next().ok_or_else(|| anyhow!("it is missing"))??;
        sides.try_fold(first, |all, next| match (all, next?) {
            (Self::Files(all), Self::Files(next)) => Ok(Self::Files([all, next].concat())),
            (Self::Proxy(all), Self::Proxy(next)) => {
                ensure!(
                    all.iter().all(|known| known.is_https != next[0].is_https),
                    "it has two addresses with one scheme"
                );
                Ok(Self::Proxy([all, next].concat()))
            }
            _ => {
                bail!("it can be repeated only for more manifests, or for a proxy's http and https addresses")
            }
        })
    }

    pub fn reads_standard_input(&self) -> bool {
        matches!(self, Self::Files(paths) if paths.iter().any(|path| path == Path::new("-")))
    }

    fn one(value: &str) -> anyhow::Result<Self> {
        let path = PathBuf::from(value);
        Ok(match value.split_once(':') {
            None if value == "cluster" => Self::Cluster { context: None },
            Some(("cluster", context)) => Self::Cluster { context: Some(context.to_owned()).filter(|it| !it.is_empty()) },
            Some(("http" | "https", _)) => Self::Proxy(vec![value.parse().map_err(|_| {
                anyhow!("{value:?} is not a proxy's address. Fix: write one with no path, such as `http://10.0.0.7:80`")
            })?]),
            _ if Answers::are_in(&path) => Self::Saved(path),
            _ if value == "-" || path.exists() => Self::Files(vec![path]),
            _ => bail!(
                "there is no file or folder {value:?}. Fix: give manifests, `cluster`, `cluster:CONTEXT`, an \
                 `http://` or `https://` address, or saved answers"
            ),
        })
    }
}
