//! Certificates and lists as the `openssl` command makes them, which stricter libraries refuse.

use std::process::Command;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use testkit::{Authority, Backend, Certificate, TempDir, secret};

use crate::{dialect, postern, route, site};

struct OpenSsl(TempDir);

impl OpenSsl {
    fn new() -> Self {
        Self(testkit::tempdir().unwrap())
    }

    fn run(&self, line: &str) -> String {
        let output = Command::new("openssl").args(line.split(' ')).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Self-signed, and so marked as an authority, unless `options` name an issuer.
    fn certificate(&self, name: &str, subject: &str, options: &str) -> Certificate {
        let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key");
        self.run(format!("req -x509 -utf8 {key} -subj {subject} -out {name}.crt {options}").trim_end());
        let [pem, key_pem] = ["crt", "key"]
            .map(|it| std::fs::read_to_string(self.0.path().join(format!("{name}.{it}"))).unwrap());
        Certificate { der: CertificateDer::from_pem_slice(pem.as_bytes()).unwrap(), pem, key_pem }
    }
}

#[tokio::test]
async fn a_backend_may_be_its_own_authority_and_in_the_dialect_have_only_a_common_name() {
    let openssl = OpenSsl::new();
    let named = openssl.certificate("named", "/CN=x", "-addext subjectAltName=DNS:pod.test");
    let [common, namesake] = ["common", "namesake"].map(|name| openssl.certificate(name, "/CN=pod.test", ""));
    let both = openssl.certificate("both", "/CN=pod.test", "-addext subjectAltName=DNS:other.test");
    let cases = [
        ("named", &named, &named),
        ("common", &common, &common),
        ("namesake", &namesake, &common),
        ("both", &both, &both),
    ];
    let objects = cases.map(|(name, served, trusted)| {
        let annotations = [
            ("backend-protocol", "HTTPS"),
            ("proxy-ssl-secret", name),
            ("proxy-ssl-verify", "on"),
            ("proxy-ssl-name", "pod.test"),
        ];
        (
            route(name, name, &annotations),
            Backend::start_tls(name, served),
            secret(name, [("ca.crt", &*trusted.pem)]),
        )
    });
    for (postern, common) in [(dialect(), "common"), (postern(), "502")] {
        let proxy = postern.serve(&objects).await;
        proxy
            .expect([
                "http://named.test/ -> named",
                "http://namesake.test/ -> 502",
                "http://both.test/ -> 502",
            ])
            .await;
        proxy.expect([format!("http://common.test/ -> {common}")]).await;
        proxy.process.logged("certificate").await;
    }
}

#[tokio::test]
async fn a_client_may_be_its_own_authority_and_its_subject_is_spelled_as_openssl_does() {
    let openssl = OpenSsl::new();
    let subject = "/DC=test/O=Bäcker,Söhne/UID=7/serialNumber=9/GN=Ann/CN=ann/emailAddress=ann@a.test";
    let [ann, namesake] = ["ann", "namesake"].map(|name| openssl.certificate(name, subject, ""));
    let proxy = dialect()
        .serve((site("a", &[("auth-tls-secret", "ca")]), secret("ca", [("ca.crt", &*ann.pem)])))
        .await;
    let spelled = openssl.run("x509 -in ann.crt -noout -subject -nameopt RFC2253");
    let echo = proxy.get("https://a.test/").client_certificate(&ann).await.echo();
    assert_eq!(echo.header("ssl-client-subject-dn"), spelled.trim_end().strip_prefix("subject="));
    assert_eq!(proxy.get("https://a.test/").client_certificate(&namesake).await.status, 400);
}

#[tokio::test]
async fn a_version_1_list_revokes() {
    let openssl = OpenSsl::new();
    let ca = openssl.certificate("ca", "/CN=ca", "");
    let issued = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE";
    let [ann, bob] = ["ann", "bob"].map(|name| openssl.certificate(name, &format!("/CN={name}"), issued));
    std::fs::write(openssl.0.path().join("index"), "").unwrap();
    let settings = "[ca]\ndefault_ca=own\n[own]\ndatabase=index\ndefault_md=sha256\ncertificate=ca.crt\nprivate_key=ca.key\n";
    std::fs::write(openssl.0.path().join("ca.cnf"), settings).unwrap();
    openssl.run("ca -config ca.cnf -revoke bob.crt");
    let list = openssl.run("ca -config ca.cnf -gencrl -crldays 2");
    let proxy = dialect()
        .serve((
            site("a", &[("auth-tls-secret", "ca")]),
            secret("ca", [("ca.crt", &*ca.pem), ("ca.crl", &list)]),
        ))
        .await;
    for (client, outcome) in [(&ann, "app"), (&bob, "400")] {
        assert_eq!(proxy.get("https://a.test/").client_certificate(client).await.outcome(), outcome);
    }
}

#[tokio::test]
async fn version_1_is_accepted_under_an_intermediate_within_the_depth() {
    let root = Authority::new("root");
    let ann = root.intermediate("staff").version_1_client("ann");
    let impostor = Authority::new("root").intermediate("staff").version_1_client("ann");
    let deep = root.intermediate("one").intermediate("two").version_1_client("ann");
    let proxy = dialect()
        .serve((site("a", &[("auth-tls-secret", "ca")]), secret("ca", [("ca.crt", &*root.pem())])))
        .await;
    for (client, outcome) in [(&ann, "app"), (&impostor, "400"), (&deep, "400")] {
        assert_eq!(proxy.get("https://a.test/").client_certificate(client).await.outcome(), outcome);
    }
}
