//! JSON Web Tokens, and the limits that are counted after sign-in.

use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use testkit::{Backend, Process, Proxy, Response, Value, config_map, in_own_network, json, until};

use super::policies::guarded;
use super::serve;

struct Issuer(&'static str, Ed25519KeyPair);

impl Issuer {
    fn new(key_id: &'static str) -> Self {
        Self(key_id, Ed25519KeyPair::generate().unwrap())
    }

    fn keys(&self) -> String {
        let key = json!({"kty": "OKP", "crv": "Ed25519", "kid": self.0, "x": URL_SAFE_NO_PAD.encode(self.1.public_key())});
        json!({"keys": [key]}).to_string()
    }

    /// `changes` replace the claims of a valid one.
    fn token(&self, changes: Value) -> String {
        let mut claims = json!({"iss": "https://id.test", "aud": "shop", "sub": "ann", "exp": now() + 600});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let signed = [json!({"alg": "EdDSA", "kid": self.0}), claims]
            .map(|it| URL_SAFE_NO_PAD.encode(it.to_string()))
            .join(".");
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(self.1.sign(signed.as_bytes())))
    }
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

fn jwt(jwks: Value) -> Value {
    let headers =
        json!([{"claim": "sub", "header": "x-user"}, {"claim": "realm.roles", "header": "x-roles"}]);
    json!({"issuer": "https://id.test", "audiences": ["shop"], "jwks": jwks, "claimHeaders": headers})
}

async fn ask(proxy: &Proxy, token: &str) -> Response {
    proxy
        .get("http://a.test/private")
        .header("authorization", format!("Bearer {token}"))
        .header("x-roles", "root")
        .await
}

#[tokio::test]
async fn only_a_valid_token_is_admitted_and_only_its_claims_reach_the_backend() {
    let issuer = Issuer::new("a");
    let keys = config_map("keys", [("jwks.json", &*issuer.keys())]);
    let proxy = serve((guarded(json!({"jwt": jwt(json!({"configMapRef": {"name": "keys"}}))})), keys)).await;
    let echo = ask(&proxy, &issuer.token(json!({}))).await.echo();
    assert_eq!((echo.header("x-user"), echo.header("x-roles")), (Some("ann"), None));
    let with_roles = issuer.token(json!({"realm": {"roles": ["read", "write"]}}));
    assert_eq!(ask(&proxy, &with_roles).await.echo().header("x-roles"), Some("read,write"));

    let changes = [
        json!({"iss": "other"}),
        json!({"aud": "other"}),
        json!({"exp": now() - 600}),
        json!({"exp": null}),
        json!({"nbf": now() + 600}),
    ];
    let unsigned =
        format!("{}.{}.", URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#), with_roles.split('.').nth(1).unwrap());
    let forged = [Issuer::new("a").token(json!({})), unsigned, "text".to_owned()];
    for token in changes.map(|it| issuer.token(it)).into_iter().chain(forged) {
        let refusal = ask(&proxy, &token).await;
        assert_eq!(
            (refusal.status, refusal.header("www-authenticate")),
            (401, Some(r#"Bearer error="invalid_token""#))
        );
    }
    assert_eq!(proxy.get("http://a.test/private").await.header("www-authenticate"), Some("Bearer"));
    assert_eq!(proxy.backend("app").requests().len(), 2);
}

#[tokio::test]
async fn keys_are_fetched_once_follow_a_rotation_and_outlast_their_server() {
    let (old, new, mut server) = (Issuer::new("old"), Issuer::new("new"), Backend::start("keys"));
    server.behave(|it| it.body = Some(old.keys().into()));
    let proxy =
        serve(guarded(json!({"jwt": jwt(json!({"url": format!("http://{}/jwks", server.address)}))}))).await;
    for _ in 0..3 {
        assert_eq!(ask(&proxy, &old.token(json!({}))).await.outcome(), "app");
    }
    assert_eq!(server.requests().len(), 1);
    assert_eq!(server.requests()[0].header("authorization"), None);
    server.behave(|it| it.body = Some(new.keys().into()));
    until("the new key", async || ask(&proxy, &new.token(json!({}))).await.status == 200).await;
    server.stop().await;
    assert_eq!(ask(&proxy, &old.token(json!({}))).await.status, 401);
    assert_eq!(ask(&proxy, &new.token(json!({}))).await.outcome(), "app");
}

#[tokio::test]
async fn a_fetch_of_keys_outlives_the_client_that_began_it() {
    let (issuer, server) = (Issuer::new("a"), Backend::start("keys"));
    server.behave(|it| (it.body, it.hold) = (Some(issuer.keys().into()), true));
    let proxy =
        serve(guarded(json!({"jwt": jwt(json!({"url": format!("http://{}/jwks", server.address)}))}))).await;
    let token = issuer.token(json!({}));
    tokio::select! {
        _ = ask(&proxy, &token) => panic!("it was answered without keys"),
        () = server.received(1) => {}
    }
    proxy.metric(r#"postern_requests_total{reason="client_closed"}"#, |count| count == 1.0).await;
    server.behave(|it| it.hold = false);
    assert_eq!(ask(&proxy, &token).await.outcome(), "app");
    assert_eq!(server.requests().len(), 1);
}

#[tokio::test]
async fn a_limit_counts_each_claim_apart_and_says_when_to_come_back() {
    let issuer = Issuer::new("a");
    let limits = json!([{"requests": 2, "period": "1h", "claim": "sub"}]);
    let spec = json!({"jwt": jwt(json!({"configMapRef": {"name": "keys"}})), "rateLimits": limits});
    let proxy = serve((guarded(spec), config_map("keys", [("jwks.json", &*issuer.keys())]))).await;
    let [ann, bob] = ["ann", "bob"].map(|name| issuer.token(json!({"sub": name})));
    for token in [&ann, &ann, &bob] {
        assert_eq!(ask(&proxy, token).await.outcome(), "app");
    }
    let refusal = ask(&proxy, &ann).await;
    assert_eq!(refusal.status, 429);
    assert!((1600..=1800).contains(&refusal.header("retry-after").unwrap().parse::<u32>().unwrap()));
}

#[test]
fn replicas_share_a_limit_through_valkey_and_count_alone_while_it_is_away() {
    in_own_network(async {
        let arguments = ["--bind", "127.0.0.1", "--save", "", "--requirepass", "p@ss"];
        let mut valkey = Process::spawn(Command::new("valkey-server").args(arguments));
        let objects = guarded(
            json!({"rateLimits": [{"requests": 2, "period": "1h", "header": "x-key", "shared": true}]}),
        );
        let postern = crate::postern().flags("--workers 1 --rate-limit-store redis://:p%40ss@127.0.0.1/3");
        let (one, two) = (
            postern.serve(&objects).await,
            crate::postern()
                .flags("--workers 1 --rate-limit-store valkey://:p%40ss@127.0.0.1/3")
                .serve(&objects)
                .await,
        );
        let status =
            async |proxy: &Proxy, key| proxy.get("http://a.test/private").header("x-key", key).await.status;
        for proxy in [&one, &two] {
            proxy.process.logged("connected to the rate limit store").await;
            assert_eq!(status(proxy, "a").await, 200);
        }
        assert_eq!(
            [status(&one, "a").await, status(&two, "a").await, status(&two, "b").await],
            [429, 429, 200]
        );

        valkey.signal(testkit::Signal::KILL);
        valkey.exit().await;
        assert_eq!(
            [status(&one, "c").await, status(&one, "c").await, status(&one, "c").await],
            [200, 200, 429]
        );
        assert_eq!(status(&two, "c").await, 200);
        one.metric("postern_rate_limit_store_failures_total", |count| count == 2.0).await;
        assert!(!one.process.stderr().contains("p@ss") && !one.process.stderr().contains("p%40ss"));
    });
}
