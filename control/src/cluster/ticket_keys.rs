//! Rotates the keys for TLS session tickets in the Secret that the replicas share.
//!
//! Each write names the version that it was decided on, so a race has one winner and needs no leader.

use std::time::Duration;

use compiler::NamespacedName;
use compiler::objects::Kind;
use http::{Method, StatusCode};
use k8s_openapi::ByteString;
use k8s_openapi::jiff::Timestamp;
use postern_core::spec::TicketKeys;
use serde_json::{Map, Value, json};

use super::api::{ApiError, collection};
use super::publish::{Trouble, Writer};

/// How long a key seals new tickets. It is published one period before, and opens tickets for one after.
const PERIOD_SECONDS: i64 = 6 * 3600;
const INTERVAL: Duration = Duration::from_secs(600);
/// A key of this name is the operator's, and then so is the whole Secret.
const FIXED: &str = "0";

/// Never returns.
pub(crate) async fn keep(writer: Writer, secret: NamespacedName) {
    let mut trouble = Trouble::default();
    loop {
        let wait = match rotate(&writer, &secret).await {
            Ok(()) => {
                trouble.clear();
                INTERVAL
            }
            Err(error) if error.is(StatusCode::CONFLICT) => trouble.backoff.fail(),
            Err(error) => trouble.report(format_args!("rotate the session ticket keys in {secret}"), &error),
        };
        tokio::time::sleep(wait).await;
    }
}

async fn rotate(writer: &Writer, key: &NamespacedName) -> Result<(), ApiError> {
    let target = format!("{}/{}", collection(Kind::Secret, Some(&key.namespace)), key.name);
    let secret: Value = writer.get(&target).await?;
    let data = changes(&secret["data"], Timestamp::now().as_second());
    if !data.is_empty() {
        let patch =
            json!({"metadata": {"resourceVersion": secret["metadata"]["resourceVersion"]}, "data": data});
        writer.write("Secret", Method::PATCH, &target, &patch).await?;
    }
    Ok(())
}

/// As a merge patch. A Secret with other entries may have been named by mistake, and is left alone.
fn changes(data: &Value, now: i64) -> Map<String, Value> {
    let names = data.as_object().into_iter().flat_map(Map::keys);
    let starts: Option<Vec<i64>> = names.map(|name| name.parse().ok().filter(|_| name != FIXED)).collect();
    let Some(starts) = starts else { return Map::new() };
    let current = now - now % PERIOD_SECONDS;
    let expired =
        starts.iter().filter(|start| **start < current - PERIOD_SECONDS).map(|start| (*start, Value::Null));
    let missing = [current, current + PERIOD_SECONDS].into_iter().filter(|start| !starts.contains(start));
    expired
        .chain(missing.map(|start| (start, new_key())))
        .map(|(start, value)| (start.to_string(), value))
        .collect()
}

fn new_key() -> Value {
    let mut key = vec![0; TicketKeys::KEY_BYTES];
    aws_lc_rs::rand::fill(&mut key).expect("the system has a source of randomness");
    json!(ByteString(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_previous_key_and_publishes_the_next() {
        let name = |period: i64| (period * PERIOD_SECONDS).to_string();
        let data = json!({name(8): "a", name(9): "b", name(10): "c"});
        let patch = changes(&data, 10 * PERIOD_SECONDS + 5);
        assert_eq!(patch.len(), 2);
        assert_eq!(patch[&name(8)], Value::Null);
        assert_eq!(patch[&name(11)].as_str().unwrap().len(), 44);
    }

    #[test]
    fn leaves_a_secret_alone_that_is_the_operators() {
        assert!(changes(&json!({"0": "a"}), PERIOD_SECONDS * 9).is_empty());
        assert!(changes(&json!({"tls.key": "a"}), PERIOD_SECONDS * 9).is_empty());
    }
}
