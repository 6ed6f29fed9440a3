//! FastCGI, to a real php-fpm.

use std::net::SocketAddr;
use std::process::Command;

use testkit::{Process, config_map, json, service, write_atomically};

use crate::{dialect, route};

const SCRIPT: &str = r#"<?php
if (isset($_GET['away'])) { header('Location: /there'); exit; }
if (isset($_GET['large'])) { http_response_code(418); error_log('noted'); exit(str_repeat('x', 300000)); }
setcookie('a', '1'); setcookie('b', '2');
echo json_encode($_SERVER + ['body' => strlen(file_get_contents('php://input')), 'form' => $_POST]);
"#;

#[test]
fn php_gets_the_request_and_its_response_comes_back_whole() {
    testkit::in_own_network(async {
        let (folder, address) = (testkit::tempdir().unwrap(), SocketAddr::from(([127, 0, 0, 1], 9000)));
        let pool = format!(
            "[global]\nerror_log = /dev/null\n[www]\nuser = root\nlisten = {address}\npm = static\npm.max_children = 2\n"
        );
        write_atomically(folder.path().join("fpm.conf"), pool);
        write_atomically(folder.path().join("index.php"), SCRIPT);
        let mut command = Command::new("php-fpm8.2");
        let _php = Process::spawn(command.args(["-n", "-F", "-R", "-y"]).arg(folder.path().join("fpm.conf")));
        testkit::until("php-fpm", async || tokio::net::TcpStream::connect(address).await.is_ok()).await;

        let file = format!("{}$fastcgi_script_name", folder.path().display());
        let annotations = [
            ("backend-protocol", "FCGI"),
            ("fastcgi-index", "index.php"),
            ("fastcgi-params-configmap", "params"),
        ];
        let params = config_map("params", [("SCRIPT_FILENAME", &*file), ("STAGE", "test")]);
        let proxy = dialect()
            .serve((route("a", "php", &annotations), params, service("php").endpoint(address)))
            .await;

        let response = proxy
            .get("https://a.test/?q=1")
            .header("proxy", "http://evil.test")
            .header("x-long", "v".repeat(300))
            .await;
        let seen = response.json();
        let names = [
            "REQUEST_METHOD",
            "SCRIPT_NAME",
            "REQUEST_URI",
            "QUERY_STRING",
            "HTTPS",
            "HTTP_HOST",
            "REMOTE_ADDR",
            "STAGE",
        ];
        assert_eq!(
            names.map(|name| &seen[name]),
            ["GET", "/index.php", "/?q=1", "q=1", "on", "a.test", "127.0.0.1", "test"]
        );
        assert_eq!((&seen["HTTP_X_LONG"], &seen["HTTP_PROXY"]), (&json!("v".repeat(300)), &json!(null)));
        assert_eq!(response.header_values("set-cookie"), ["a=1", "b=2"]);

        let post = || proxy.request("POST", "http://a.test/");
        assert_eq!(post().body(vec![b'x'; 200_000]).await.json()["body"], 200_000);
        let form = post().header("content-type", "application/x-www-form-urlencoded").body("name=ann").await;
        assert_eq!(form.json()["form"], json!({"name": "ann"}));
        let large = proxy.get("http://a.test/?large").await;
        assert_eq!((large.status, large.body.len()), (418, 300_000));
        let away = proxy.get("http://a.test/?away").await;
        assert_eq!((away.status, away.header("location")), (302, Some("/there")));
        proxy.expect(["http://a.test/absent.php -> 404"]).await;
    });
}
