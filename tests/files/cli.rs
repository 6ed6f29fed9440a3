//! Arguments, variables and exit statuses.

use std::net::TcpListener;
use std::process::Command;

use testkit::{Process, Signal, tempdir};

use crate::scenarios::site;
use crate::{BINARY, postern};

#[tokio::test]
async fn version_names_the_program_and_its_release() {
    let (status, stdout, _) = run("--version").await;
    assert_eq!((status, stdout), (0, format!("postern {}\n", env!("CARGO_PKG_VERSION"))));
}

#[tokio::test]
async fn help_leads_a_newcomer_to_the_commands() {
    let (status, stdout, _) = run("--help").await;
    assert_eq!(status, 0);
    assert!(stdout.contains("serve") && stdout.contains("demo"), "{stdout}");
}

#[tokio::test]
async fn every_serve_flag_reads_a_variable() {
    let (_, help, _) = run("serve --help").await;
    let declarations = help.lines().filter(|line| line.starts_with("      --"));
    let flags: Vec<_> = declarations.filter_map(|line| line.split([' ', '[', '=']).nth(6)).collect();
    assert!(flags.contains(&"--manifests"), "{help}");
    for flag in flags {
        let variable = format!("POSTERN_{}", flag[2..].replace('-', "_").to_uppercase());
        assert!(help.contains(&variable), "{flag} does not read {variable}");
    }
}

#[tokio::test]
async fn a_variable_sets_a_flag_and_the_flag_overrules_it() {
    let variables = [("POSTERN_TRUSTED_PROXIES", "127.0.0.0/8"), ("POSTERN_PUBLIC_HTTP_PORT", "81")];
    let proxy = postern()
        .flags("--public-http-port 82")
        .serve_with(site(), |command| _ = command.envs(variables))
        .await;
    let echo = proxy.get("http://a.test/").header("x-forwarded-for", "192.0.2.7").await.echo();
    assert_eq!((echo.header("x-real-ip"), echo.header("x-forwarded-port")), (Some("192.0.2.7"), Some("82")));
}

#[tokio::test]
async fn what_cannot_run_exits_with_2_and_names_the_cause() {
    let folder = tempdir().unwrap();
    let folder = folder.path().display();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    let serve = "serve --https-addr 127.0.0.1:0 --admin-addr 127.0.0.1:0 --http-addr";
    for (arguments, cause) in [
        ("frobnicate".to_owned(), "frobnicate"),
        (format!("{serve} nowhere --manifests {folder}"), "nowhere"),
        (format!("{serve} {taken} --manifests {folder}"), &taken),
        (format!("{serve} 127.0.0.1:0 --manifests {folder} --drain-delay soon"), "--drain-delay"),
        (format!("{serve} 127.0.0.1:0 --manifests {folder} --trusted-proxies 10.0.0.0/40"), "10.0.0.0/40"),
        (format!("{serve} 127.0.0.1:0 --manifests {folder}/absent.yaml"), "absent.yaml"),
        (format!("{serve} 127.0.0.1:0 --kubeconfig {folder}/absent.config"), "absent.config"),
    ] {
        let (status, stdout, stderr) = run(&arguments).await;
        assert_eq!((status, &*stdout), (2, ""), "{arguments}");
        assert!(stderr.contains(cause) && !stderr.contains("panicked"), "{arguments}: {stderr}");
    }
}

#[tokio::test]
async fn sigterm_fails_readiness_lets_an_open_request_finish_and_exits_with_0() {
    let mut proxy = postern().flags("--drain-delay 0s --drain-timeout 1m").serve(site()).await;
    proxy.backend("app").behave(|app| app.hold = true);
    let open = tokio::spawn(proxy.get("http://a.test/").into_future());
    proxy.backend("app").received(1).await;
    proxy.process.signal(Signal::TERM);
    testkit::until("readiness to fail", async || !proxy.is_ready().await).await;
    proxy.backend("app").behave(|app| app.hold = false);
    assert_eq!(open.await.unwrap().outcome(), "app");
    assert_eq!(proxy.process.exit().await.code(), Some(0));
}

async fn run(arguments: &str) -> (i32, String, String) {
    let mut process = Process::spawn(Command::new(BINARY).args(arguments.split_whitespace()));
    (process.exit().await.code().unwrap(), process.stdout(), process.stderr())
}
