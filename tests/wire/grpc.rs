//! gRPC, with grpcurl as the client.

use std::process::Command;

use testkit::{Process, Value};

use crate::frames::{END_HEADERS, END_STREAM, Frames, HEADERS, request};
use crate::origin::{Fields, expect, rest};
use crate::rig::{Rig, on_pairings};

const GRPC: Fields = &[("content-type", "application/grpc")];

#[tokio::test]
async fn all_four_call_styles_carry_their_messages_and_trailers() {
    on_pairings(
        |client, backend| client.is_http2() && backend.is_http2(),
        "",
        async |mut rig| {
            for (method, requests, responses) in [
                ("Unary", &["a"][..], &["x"][..]),
                ("Download", &["a"], &["x", "y", "z"]),
                ("Upload", &["a", "b", "c"], &["x"]),
                ("Chat", &["a", "b"], &["x", "y"]),
            ] {
                let mut client = grpcurl(&rig, method, requests);
                let mut call = rig.origin.next().await;
                assert_eq!(call.target(), format!("/wire.Echo/{method}"));
                assert_eq!(call.head.headers["te"], "trailers");
                let down = call.stream(GRPC);
                expect(&mut call.body, Vec::from_iter(requests.iter().flat_map(|text| message(text)))).await;
                assert_eq!(rest(&mut call.body).await.unwrap().0, "");
                for text in responses {
                    down.send(message(text)).await;
                }
                down.trailers(&[("grpc-status", "0"), ("x-cost", "7")]).await;

                assert!(client.exit().await.success());
                let output = client.stdout();
                let texts = output.lines().filter_map(|line| line.trim().strip_prefix(r#""text": "#));
                assert_eq!(Vec::from_iter(texts.map(|text| text.trim_matches('"'))), responses);
                assert!(output.contains("Response trailers received:\nx-cost: 7\n"), "{output}");
            }
        },
    )
    .await;
}

#[tokio::test]
async fn an_error_arrives_as_the_backend_gave_it_with_or_without_messages() {
    let failure = [("grpc-status", "5"), ("grpc-message", "no such order")];
    let trailers_only = [GRPC, &failure].concat();
    on_pairings(
        |client, backend| client.is_http2() && backend.is_http2(),
        "",
        async |mut rig| {
            for has_message in [false, true] {
                let mut client = grpcurl(&rig, "Download", &["a"]);
                let mut call = rig.origin.next().await;
                if has_message {
                    let down = call.stream(GRPC);
                    down.send(message("x")).await;
                    down.trailers(&failure).await;
                } else {
                    call.answer(200, &trailers_only, "");
                }
                assert!(!client.exit().await.success());
                assert!(
                    client.stderr().contains("Code: NotFound\n  Message: no such order"),
                    "{}",
                    client.stderr()
                );
            }

            let mut client = Frames::connect(&rig.proxy).await;
            client.send(HEADERS, END_HEADERS, 1, &request("POST", "/wire.Echo/Unary", GRPC)).await;
            rig.origin.next().await.answer(200, &trailers_only, "");
            assert_eq!(
                client.until(HEADERS).await.flags,
                END_HEADERS | END_STREAM,
                "one frame is the whole response"
            );
        },
    )
    .await;
}

fn grpcurl(rig: &Rig, method: &str, texts: &[&str]) -> Process {
    let (security, address) =
        if rig.client.is_tls() { ("-insecure", rig.proxy.https) } else { ("-plaintext", rig.proxy.http) };
    let data: String = texts.iter().map(|text| format!(r#"{{"text":{}}}"#, Value::from(*text))).collect();
    Process::spawn(
        Command::new("grpcurl")
            .args(["-v", security, "-authority", "a.test", "-connect-timeout", "60", "-d", &data])
            .args([
                "-import-path",
                concat!(env!("CARGO_MANIFEST_DIR"), "/tests/wire"),
                "-proto",
                "echo.proto",
            ])
            .args([address.to_string(), format!("wire.Echo/{method}")]),
    )
}

/// A short `Text`, behind gRPC's five-byte prefix.
fn message(text: &str) -> Vec<u8> {
    let length = text.len() as u8;
    [&[0, 0, 0, 0, length + 2, 0x0a, length], text.as_bytes()].concat()
}
