//! NTLM and Negotiate sign a backend connection in, so it belongs to one client's connection from then on.

use std::time::Duration;

use testkit::{Backend, Connection, Proxy, Request, ingress, service, until};

use crate::rig::{PAIRINGS, Wire, on_each};
use crate::{postern, site};

/// The endpoint that answered, and the number of its connection.
async fn way(client: &mut Connection, request: Request) -> (String, usize) {
    let echo = client.send(request).await.unwrap().echo();
    (echo.backend, echo.connection)
}

fn challenged(request: Request, challenge: &str) -> Request {
    request.header("x-echo-status", 401).header("x-echo-header", format!("www-authenticate: {challenge}"))
}

fn get(proxy: &Proxy) -> Request {
    proxy.get("http://a.test/")
}

#[tokio::test]
async fn every_step_and_later_request_takes_one_connection_and_no_other_client_does() {
    let cases = PAIRINGS.into_iter().filter(|(_, backend)| !backend.is_tls());
    on_each(cases.zip(["NTLM", "negotiate", "Negotiate", "ntlm"]), async |((client, backend), scheme)| {
        let pods = ["one", "two", "three"].map(Backend::start);
        let app = pods.iter().fold(service("app"), |app, pod| app.endpoint(pod.address));
        let proxy = postern("--http3 --pool-idle-timeout 500ms").serve((backend.annotate(site()), app)).await;
        let get = || client.request(&proxy, "GET", "/");
        let step = || get().header("authorization", format!("{scheme} dG9rZW4="));
        let mut user = get().connect().await.unwrap();
        let own = way(&mut user, challenged(step(), &format!("{scheme} Y2hhbGxlbmdl"))).await;
        assert_eq!(way(&mut user, step()).await, own);
        for _ in 0..2 {
            let mut other = get().connect().await.unwrap();
            for request in [get(), get(), get(), step(), get()] {
                assert_ne!(way(&mut other, request).await, own);
                assert_eq!(way(&mut user, get()).await, own);
            }
            // Long enough for the pool's idle time, and for the client's connection to give up its buffers.
            tokio::time::sleep(Duration::from_millis(1500)).await;
        }
        assert_eq!(way(&mut user, get()).await, own);
        drop(user);
        until("it to close", async || pods.iter().all(|pod| pod.open_connections() == 0)).await;
    })
    .await;
}

#[tokio::test]
async fn a_challenge_makes_its_connection_private_and_other_schemes_do_not() {
    let proxy = postern("--pool-idle-timeout 1h").serve(site()).await;
    for (request, is_private) in [
        (challenged(get(&proxy), "Basic realm=\"a\", NTLM"), true),
        (challenged(get(&proxy), "Negotiate"), true),
        (challenged(get(&proxy), "Basic realm=\"NTLM\""), false),
        (get(&proxy).header("authorization", "Bearer a"), false),
        (get(&proxy).header("authorization", "Basic YQ==").header("authorization", "NTLM YQ=="), true),
    ] {
        let mut client = request.connect().await.unwrap();
        let own = way(&mut client, request).await;
        assert_eq!(get(&proxy).await.echo().connection != own.1, is_private);
        assert_eq!(way(&mut client, get(&proxy)).await, own);
    }
}

#[tokio::test]
async fn an_http2_clients_other_requests_do_not_interrupt_its_sign_in() {
    let proxy = postern("").serve(site()).await;
    let get = || Wire::Http2Tls.request(&proxy, "GET", "/");
    let step = || get().header("authorization", "NTLM dG9rZW4=");
    let mut user = get().connect().await.unwrap();
    let own = way(&mut user, challenged(step(), "NTLM Y2hhbGxlbmdl")).await;
    assert_ne!(way(&mut user, get()).await, own);
    assert_eq!(way(&mut user, step()).await, own);
    assert_eq!(way(&mut user, get()).await, own);
}

#[tokio::test]
async fn a_sign_in_stays_on_its_side_of_a_canary() {
    let canary = ingress("canary").host("a.test", ["Prefix / -> next"]).annotate("nginx/canary", "true");
    let proxy = postern("").serve((site(), canary.annotate("nginx/canary-weight", 50))).await;
    let mut user = get(&proxy).connect().await.unwrap();
    let own = way(&mut user, get(&proxy).header("authorization", "NTLM dG9rZW4=")).await;
    for _ in 0..20 {
        assert_eq!(way(&mut user, get(&proxy)).await, own);
    }
}

#[tokio::test]
async fn a_connection_to_an_auth_service_or_a_mirror_is_private_too() {
    on_each(["nginx/auth-url", "nginx/mirror-target"], async |annotation| {
        let helper = Backend::start("helper");
        let site = site().annotate(annotation, format!("http://{}/", helper.address));
        let proxy = postern("--pool-idle-timeout 1h").serve(site).await;
        let mut user = get(&proxy).connect().await.unwrap();
        way(&mut user, get(&proxy).header("authorization", "Negotiate dG9rZW4=")).await;
        helper.received(1).await;
        get(&proxy).await.echo();
        helper.received(2).await;
        assert_eq!(helper.requests()[1].connection, 2);
    })
    .await;
}

#[tokio::test]
async fn clients_that_share_a_trusted_proxys_connection_do_not_share_a_sign_in() {
    let proxy = postern("--trusted-proxies 127.0.0.1/32").serve(site()).await;
    let from = |address| get(&proxy).header("x-forwarded-for", address);
    let mut balancer = get(&proxy).connect().await.unwrap();
    let own = way(&mut balancer, from("2001:db8::1").header("authorization", "NTLM dG9rZW4=")).await;
    assert_ne!(way(&mut balancer, from("2001:db8::2")).await, own);
    assert_eq!(way(&mut balancer, from("2001:db8::1")).await, own);
}
