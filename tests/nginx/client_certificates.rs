//! Client certificates: what they admit, and that no other way of connecting gets around them.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;

use testkit::{Authority, Bare, Certificate, Proxy, Request, TLS12, TLS13, Value, ingress, secret};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::{annotated, dialect, postern, site};

const TRUST: (&str, &str) = ("auth-tls-secret", "shop/ca");

#[tokio::test]
async fn each_mode_judges_a_good_a_foreign_and_no_certificate_in_both_dialects() {
    let ca = Authority::new("staff");
    let (ann, foreign) = (ca.client("ann"), Authority::new("staff").client("ann"));
    let mode = |name, mode| site(name, &[TRUST, ("auth-tls-verify-client", mode)]);
    let sites = [
        site("usual", &[TRUST]),
        mode("optional", "optional"),
        mode("unchecked", "optional_no_ca"),
        mode("off", "off"),
    ];
    for (postern, version) in [(dialect(), &TLS12), (dialect(), &TLS13), (postern(), &TLS13)] {
        let proxy = postern.serve((&sites, trust(&ca))).await;
        for (name, expected) in [
            ("usual", ["SUCCESS", "400", "400"]),
            ("optional", ["SUCCESS", "400", "NONE"]),
            ("unchecked", ["SUCCESS", "FAILED", "NONE"]),
            ("off", ["NONE"; 3]),
        ] {
            let bare = proxy.get(&format!("https://{name}.test/")).tls_version(version);
            let bare = bare.header("ssl-client-verify", "SUCCESS").header("ssl-client-subject-dn", "CN=root");
            let requests =
                [bare.clone().client_certificate(&ann), bare.clone().client_certificate(&foreign), bare];
            for (request, expected) in requests.into_iter().zip(expected) {
                let response = request.await;
                if response.status != 200 {
                    assert_eq!(response.outcome(), expected, "{name}");
                    continue;
                }
                let echo = response.echo();
                let verdict = echo.header("ssl-client-verify").unwrap_or("NONE");
                assert_eq!(verdict.split(':').next(), Some(expected), "{name}");
                let names =
                    ["subject-dn", "issuer-dn", "cert"].map(|end| echo.header(&format!("ssl-client-{end}")));
                let shown =
                    if expected == "NONE" { [None; 3] } else { [Some("CN=ann"), Some("CN=staff"), None] };
                assert_eq!(names, shown, "{name}");
            }
        }
    }
}

#[tokio::test]
async fn depth_revocation_the_subject_and_the_error_page_apply() {
    let ca = Authority::new("staff");
    let (ann, bob, deep) =
        (ca.client("ann"), ca.client("bob"), ca.intermediate("one").intermediate("two").client("cy"));
    let revoking = secret("revoking", [("ca.crt", &*ca.pem()), ("ca.crl", &*ca.revocation_list(&bob))]);
    let sites = [
        site("usual", &[TRUST]),
        site("deep", &[TRUST, ("auth-tls-verify-depth", "2")]),
        site("revoking", &[("auth-tls-secret", "shop/revoking")]),
        site("named", &[TRUST, ("auth-tls-match-cn", "CN=(ann|cy)$")]),
        site("paged", &[TRUST, ("auth-tls-error-page", "https://help.test/certificates")]),
        site("passing", &[TRUST, ("auth-tls-pass-certificate-to-upstream", "true")]),
        site("lost", &[("auth-tls-secret", "shop/absent")]),
    ];
    let proxy = dialect().serve((sites, trust(&ca), revoking)).await;
    let get = |name, certificate| proxy.get(&format!("https://{name}.test/")).client_certificate(certificate);
    let (old, old_foreign) = (ca.version_1_client("ann"), Authority::new("staff").version_1_client("ann"));
    let (middle, server) = (ca.intermediate("one").client("di"), ca.server(["ann.test"]));
    for (case, name, certificate, outcome) in [
        ("one intermediate", "usual", &middle, "app"),
        ("two intermediates", "usual", &deep, "400"),
        ("two intermediates", "deep", &deep, "app"),
        ("a server's", "usual", &server, "400"),
        ("X.509 v1", "usual", &old, "app"),
        ("a foreign X.509 v1", "usual", &old_foreign, "400"),
        ("not revoked", "revoking", &ann, "app"),
        ("revoked", "revoking", &bob, "400"),
        ("the subject", "named", &ann, "app"),
        ("another subject", "named", &bob, "403"),
        ("any", "lost", &ann, "503"),
    ] {
        for version in [&TLS12, &TLS13] {
            assert_eq!(
                get(name, certificate).tls_version(version).await.outcome(),
                outcome,
                "{case} at {name}"
            );
        }
    }
    let response = proxy.get("https://paged.test/").await;
    assert_eq!((response.status, response.header("location")), (302, Some("https://help.test/certificates")));

    let echo = get("passing", &ann).await.echo();
    let escapes = [("%20", " "), ("%0A", "\n"), ("%2B", "+"), ("%2F", "/"), ("%3D", "=")];
    let passed = echo.header("ssl-client-cert").unwrap().to_owned();
    assert_eq!(escapes.iter().fold(passed, |text, (escape, plain)| text.replace(escape, plain)), ann.pem);
}

#[tokio::test]
async fn no_other_name_or_scheme_reaches_a_protected_host() {
    let (ca, other_ca) = (Authority::new("staff"), Authority::new("guests"));
    let (ann, guest) = (ca.client("ann"), other_ca.client("guest"));
    let guarded = annotated("guarded", &[TRUST, ("server-alias", "alias.test"), ("ssl-redirect", "false")])
        .host("a.test", ["Prefix / -> guarded"]);
    let ingresses = [
        guarded.created(1),
        ingress("later").host("a.test", ["Prefix /later -> guarded"]).created(2),
        annotated("wild", &[TRUST]).host("*.w.test", ["Prefix / -> guarded"]),
        ingress("open").host("open.test", ["Prefix / -> app"]).host("open.w.test", ["Prefix / -> app"]),
        site("guests", &[("auth-tls-secret", "shop/guests")]),
    ];
    let objects = (ingresses, trust(&ca), secret("guests", [("ca.crt", &*other_ca.pem())]));
    for (postern, unnamed) in [(dialect(), 400), (postern(), 421)] {
        let proxy = postern.serve(&objects).await;
        let fragmenting = fragmenting_relay(proxy.https).await;
        let places = ["a.test/", "A.test./", "a.test/later", "alias.test/", "x.w.test/"];
        for place in places {
            let url = format!("https://{place}");
            let (direct, fragmented) = (proxy.get(&url), Request::new(fragmenting, "GET", &url));
            for (way, request, status) in [
                ("no certificate", direct.clone(), 400),
                ("a fragmented hello", fragmented.clone(), 400),
                ("no SNI", direct.clone().sni(""), unnamed),
                ("an open name", direct.clone().sni("open.test").h2(), 421),
                ("an open name under the wildcard", direct.clone().sni("open.w.test"), 421),
                (
                    "another authority's name",
                    direct.clone().sni("guests.test").client_certificate(&guest),
                    421,
                ),
                ("a certificate", direct.client_certificate(&ann), 200),
                ("a certificate after a fragmented hello", fragmented.client_certificate(&ann), 200),
            ] {
                assert_eq!(request.await.status, status, "{url} with {way}");
            }
            let plain = proxy.get(&format!("http://{place}")).header("x-forwarded-proto", "https").await;
            assert!([400, 421].contains(&plain.status), "{place} in plain text: {}", plain.status);
        }
        assert_eq!(proxy.backend("guarded").requests().len(), 2 * places.len());
        let shared = proxy.get("https://open.test/").h2().sni("a.test").client_certificate(&ann);
        assert_eq!(shared.await.echo().header("ssl-client-subject-dn"), None);
    }
}

#[tokio::test]
async fn neither_a_session_nor_a_connection_outlives_its_authority() {
    let (ca, next_ca, folder) =
        (Authority::new("staff"), Authority::new("next"), testkit::tempdir().unwrap());
    let ann = ca.client("ann");
    std::fs::write(folder.path().join("ann.pem"), format!("{}{}", ann.pem, ann.key_pem)).unwrap();
    let sites = [site("a", &[TRUST]), site("open", &[])];
    let mut proxy = dialect().serve((&sites, trust(&ca))).await;
    let request = proxy.get("https://a.test/").client_certificate(&ann);
    let mut connection = request.connect().await.unwrap();
    assert_eq!(connection.send(request.clone()).await.unwrap().status, 200);

    let versions = ["-tls1_2", "-tls1_3"];
    for version in versions {
        let run = async |host, flags: &str| {
            openssl(&proxy, folder.path(), host, &format!("{version} {flags}")).await
        };
        assert!(run("open.test", "-sess_out open").await.contains("HTTP/1.1 200"));
        assert!(
            run("open.test", "-sess_in open").await.contains("Reused,"),
            "nothing resumes, so nothing is shown"
        );
        assert!(run("a.test", "-sess_in open").await.contains("HTTP/1.1 400"));
        assert!(
            run("a.test", &format!("-cert ann.pem -sess_out ann{version}")).await.contains("HTTP/1.1 200")
        );
    }

    proxy.apply((&sites, trust(&next_ca))).await;
    assert_eq!(connection.send(request).await.unwrap().status, 421);
    // A server that never resumes these sessions leaves nothing to try.
    for version in versions.into_iter().filter(|version| folder.path().join(format!("ann{version}")).exists())
    {
        let output =
            openssl(&proxy, folder.path(), "a.test", &format!("{version} -sess_in ann{version}")).await;
        assert!(output.contains("HTTP/1.1 400"), "{output}");
    }
}

#[tokio::test]
async fn a_host_chooses_its_cipher_suites_and_their_order() {
    let [aes128, aes256, chacha] = ["AES128-GCM-SHA256", "AES256-GCM-SHA384", "CHACHA20-POLY1305"]
        .map(|end| format!("ECDHE-ECDSA-{end}"));
    let list = format!("{aes256}:{chacha}");
    let ordered = |name, prefer| {
        site(name, &[("ssl-ciphers", &list), ("ssl-prefer-server-ciphers", prefer)])
            .tls("tls", [&*format!("{name}.test")])
    };
    let certificate = Certificate::new(["ours.test", "theirs.test"]).secret("tls");
    let proxy = dialect().serve((ordered("ours", "true"), ordered("theirs", "false"), certificate)).await;
    let offer = format!("-tls1_2 -cipher {aes128}:{chacha}:{aes256}");
    for (host, chosen) in [("ours.test", aes256), ("theirs.test", chacha)] {
        let output = openssl(&proxy, Path::new("."), host, &offer).await;
        assert!(output.contains(&format!("Cipher is {chosen}")), "{output}");
    }
}

/// Passes connections on, with the first TLS record cut into records of a few bytes each.
pub async fn fragmenting_relay(server: SocketAddr) -> SocketAddr {
    let relay = Bare::start().await;
    let address = relay.address;
    tokio::spawn(async move {
        loop {
            let mut client = relay.accept().await.stream;
            tokio::spawn(async move {
                let (mut head, mut server) = ([0; 5], TcpStream::connect(server).await?);
                server.set_nodelay(true)?;
                client.read_exact(&mut head).await?;
                let mut hello = vec![0; u16::from_be_bytes([head[3], head[4]]).into()];
                client.read_exact(&mut hello).await?;
                for piece in hello.chunks(7) {
                    server.write_all(&[&head[..3], &[0, piece.len() as u8], piece].concat()).await?;
                }
                tokio::io::copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
    address
}

fn trust(authority: &Authority) -> Value {
    secret("ca", [("ca.crt", &*authority.pem())])
}

/// What `openssl s_client` prints about one request.
async fn openssl(proxy: &Proxy, folder: &Path, host: &str, flags: &str) -> String {
    let mut command = Command::new("openssl");
    command.args(["s_client", "-ign_eof", "-connect", &proxy.https.to_string(), "-servername", host]);
    command.args(flags.split(' ')).current_dir(folder).kill_on_drop(true);
    let mut client =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let request = format!("GET / HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
    client.stdin.take().unwrap().write_all(request.as_bytes()).await.unwrap();
    let output = testkit::within("openssl", client.wait_with_output()).await.unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}
