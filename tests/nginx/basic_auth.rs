//! Basic authentication, with hashes made by the programs that people make them with.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use testkit::{Backend, Objects, Request, secret};

use crate::{dialect, postern, site};

pub const BASIC: [(&str, &str); 2] = [("auth-type", "basic"), ("auth-secret", "users")];
/// DES reads only eight characters.
const PASSWORD: &str = "s3:cr t";

#[tokio::test]
async fn every_usual_hash_admits_its_password_and_no_other() {
    let htpasswd = |flags: &[&str]| {
        let line = output(Command::new("htpasswd").arg("-nb").args(flags).args(["user", PASSWORD]));
        line.strip_prefix("user:").unwrap().to_owned()
    };
    let openssl = |flag| output(Command::new("openssl").args(["passwd", flag, PASSWORD]));
    let salted = r#"{ printf %s "$0salt" | openssl sha1 -binary; printf salt; } | openssl base64"#;
    let mut hashes = vec![
        format!("{{SSHA}}{}", output(Command::new("sh").args(["-c", salted, PASSWORD]))),
        htpasswd(&["-5", "-r", "1000"]),
    ];
    hashes.extend(["-m", "-B", "-s", "-d", "-2"].map(|flag| htpasswd(&[flag])));
    hashes.extend(["-1", "-apr1", "-5", "-6"].map(openssl));
    hashes.extend(["$2a$", "$2b$"].map(|prefix| htpasswd(&["-B", "-C", "4"]).replace("$2y$", prefix)));
    let lines = hashes.iter().enumerate().map(|(number, hash)| match number % 3 {
        0 => format!("user{number}:{hash}\n"),
        1 => format!("user{number}:{hash}\r\n\n"),
        _ => format!("# a remark\nuser{number}:{hash}:a comment\n"),
    });
    let users = secret("users", [("auth", &*lines.collect::<String>())]);

    let proxy = dialect().serve((site("a", &BASIC), users)).await;
    for (number, hash) in hashes.iter().enumerate() {
        for (password, outcome) in [(PASSWORD, "app"), ("s3:cr", "401"), ("", "401"), (PASSWORD, "app")] {
            let response = signed_in(proxy.get("http://a.test/"), &format!("user{number}:{password}")).await;
            assert_eq!(response.outcome(), outcome, "{password:?} against {hash}");
        }
    }
}

#[tokio::test]
async fn the_challenge_names_the_realm_and_a_changed_secret_ends_the_old_password() {
    let map = [
        BASIC[0],
        ("auth-secret", "shop/map"),
        ("auth-secret-type", "auth-map"),
        ("auth-realm", "Staff only"),
    ];
    let foreign = [BASIC[0], ("auth-secret", "other/users")];
    let sites =
        [site("a", &map), site("foreign", &foreign), site("digest", &[("auth-type", "digest"), BASIC[1]])];
    let objects = |password| {
        let hash = output(Command::new("openssl").args(["passwd", "-apr1", password]));
        (&sites, secret("map", [("ann", &*hash)]), users(), users().in_namespace("other"))
    };
    for postern in [dialect(), postern()] {
        let mut proxy = postern.serve(objects("first")).await;
        let request = proxy.get("http://a.test/");
        for refused in [
            request.clone(),
            request.clone().header("authorization", "Basic !"),
            request.clone().header("authorization", "Bearer YW5uOmZpcnN0"),
            signed_in(request.clone(), "bob:first"),
        ] {
            let response = refused.await;
            assert_eq!(
                (response.status, response.header("www-authenticate")),
                (401, Some(r#"Basic realm="Staff only""#))
            );
        }
        assert_eq!(signed_in(request.clone(), "ann:first").await.echo().header("authorization"), None);
        for url in ["http://foreign.test/", "http://digest.test/"] {
            assert_eq!(signed_in(proxy.get(url), "ann:secret").await.status, 503, "{url}");
        }

        proxy.apply(objects("second")).await;
        assert_eq!(signed_in(request.clone(), "ann:first").await.status, 401);
        assert_eq!(signed_in(request, "ann:second").await.status, 200);
    }
}

#[tokio::test]
async fn satisfy_chooses_between_all_and_any_of_the_access_rules() {
    let auth = Backend::start("auth");
    let url = format!("http://{}/", auth.address);
    let rules = |satisfy| {
        [
            BASIC[0],
            BASIC[1],
            ("auth-url", &*url),
            ("allowlist-source-range", "192.0.2.1"),
            ("satisfy", satisfy),
        ]
    };
    let sites = ["all", "any"].map(|satisfy| site(satisfy, &rules(satisfy)));
    let proxy = dialect().flags("--trusted-proxies 127.0.0.1/32").serve((sites, users())).await;
    for (client, password, verdict, all, any) in [
        ("192.0.2.1", "secret", 200, 200, 200),
        ("192.0.2.1", "wrong", 403, 401, 200),
        ("192.0.2.2", "secret", 403, 403, 200),
        ("192.0.2.2", "wrong", 200, 403, 200),
        ("192.0.2.1", "secret", 403, 403, 200),
        ("192.0.2.2", "wrong", 403, 403, 401),
    ] {
        auth.behave(|behaviour| behaviour.status = Some(verdict));
        for (url, status) in [("http://all.test/", all), ("http://any.test/", any)] {
            let response =
                signed_in(proxy.get(url).header("x-forwarded-for", client), &format!("ann:{password}")).await;
            assert_eq!(response.status, status, "{url} from {client} with {password} and {verdict}");
        }
    }
}

/// `ann`, whose password is `secret`.
pub fn users() -> testkit::Value {
    secret("users", [("auth", "ann:{PLAIN}secret")])
}

pub fn signed_in(request: Request, credentials: &str) -> Request {
    request.header("authorization", format!("Basic {}", BASE64_STANDARD.encode(credentials)))
}

fn output(command: &mut Command) -> String {
    let output =
        command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/test provides it"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
