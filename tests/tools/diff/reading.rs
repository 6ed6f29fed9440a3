//! Logs and URL lists, however they were written and saved.

use std::io::Write;
use std::process::{Command, Stdio};

use flate2::Compression;
use flate2::write::GzEncoder;
use testkit::{Ingress, Postern, ingress, json, until};

use super::{assert_refused, diff, folder};
use crate::command::{Ran, run_in};

const LIST: &str = "/a?b=1\nPOST /caf%C3%A9\n/a?b=1\n";
const READ: [&str; 2] = ["2 GET http://a.test/a?b=1", "1 POST http://a.test/caf%C3%A9"];

fn everything_to(backend: &str) -> Ingress {
    ingress("all").host("", [format!("Prefix / -> {backend}")])
}

/// Every request differs, so the report lists all that was read.
fn read(input: impl AsRef<[u8]>, flags: &str) -> Ran {
    diff(everything_to("old"), everything_to("new"), input, flags)
}

fn listed(ran: &Ran) -> Vec<String> {
    let all = ran.json()["differences"].as_array().unwrap().clone();
    all.iter().map(|found| format!("{} {}", found["count"], found["request"].as_str().unwrap())).collect()
}

#[track_caller]
fn assert_reads(input: impl AsRef<[u8]>) {
    let (ran, shown) = (read(&input, ""), String::from_utf8_lossy(input.as_ref()));
    assert_eq!(
        (listed(&ran), &ran.json()["unreadable"]),
        (READ.map(String::from).into(), &json!([])),
        "{shown}"
    );
}

fn log(prefix: &str, suffix: &str) -> String {
    let line = |request| {
        format!(
            "{prefix}::1 - ann [04/Dec/2026:09:15:00 +0000] \"{request} HTTP/1.1\" 200 5 \"-\" \"x [y] z\"{suffix}\n"
        )
    };
    ["GET /a?b=1", r"POST /caf\xC3\xA9", "GET /a?b=1"].map(line).concat()
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_list_reads_the_same_however_it_was_typed() {
    assert_reads(LIST);
    assert_reads(
        "Our busiest pages\n\n# a note\n  /a?b=1  # home\npost\t/café\u{a0}\n\"HTTP://ann:pw@A.test:80/a?b=1#top\"",
    );
    assert_reads("GET,/a?b=1,7\n,,\n\"POST\";\"/café\"\n- a.test/a?b=1 HTTP/1.1\n");
    assert_reads(
        "Export\nof Friday\n;Path;hits;Method\n;/a?b=1;7; get \n;;;\n;\"/café\";1;POST\n;/a?b=1;2;\n",
    );
    let commas = read("host,url\nb.test,\"/a,b\"", "");
    assert_eq!(listed(&commas), ["1 GET http://b.test/a,b"]);
    assert_refused(&read("/a,POST", ""), "urls:1: a method follows the URL");
}

#[test]
fn input_reads_the_same_however_it_was_saved() {
    for text in [LIST.to_owned(), log("", "")] {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 =
            |text: &str, bytes: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(bytes));
        assert_reads(&marked);
        assert_reads(text.replace('\n', "\r"));
        for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let cause = "UTF-16 without a byte-order mark, or UTF-32. Fix: save it as UTF-8";
            assert_refused(&read(utf16(&text, bytes), ""), cause);
        }
        assert_reads(utf16(&marked, u16::to_be_bytes));
        assert_reads(gzip(utf16(&marked, u16::to_le_bytes)));
        assert_reads([gzip(&text[..9]), gzip(&text[9..])].concat());
    }
}

#[test]
fn a_log_reads_the_same_behind_prefixes_and_among_the_controller_s_own_lines() {
    let own = "-----\nNGINX Ingress controller\n  Release:       v1.12.1\n\
        I1204 09:14:59.120394       7 controller.go:213] \"Backend successfully reloaded\"\n\
        2026/12/04 09:15:00 [error] 31#31: *9 connect() failed, request: \"GET /x HTTP/1.1\", host: \"a.test\"\n\
        2026-12-04T09:15:00.1Z  INFO table applied version=2\n";
    let whole = own.to_owned() + &log("", " 96 0.011 [shop-a-80] [] 10.8.3.21:3000 5 0.011 200 5f0c");
    assert_reads(&whole);
    for prefix in
        ["[pod/ingress-0/controller] 2026-12-04T09:15:00.123456789Z ", "2026-12-04T09:15:00Z stdout F "]
    {
        assert_reads(String::from_iter(whole.lines().map(|line| format!("{prefix}{line}\n"))));
    }
    assert_reads(String::from_iter(
        whole.lines().map(|line| format!("{}\n", json!({"log": format!("{line}\n")}))),
    ));
    assert_reads(log("\x1b[32mingress-0\x1b[0m controller ", ""));
    assert_reads(log("a.test:80 ", ""));
    assert_reads(
        r#"{"vhost": "a.test", "path": "/a", "request_query": "b=1", "method": "GET", "status": 200}
           {"request": "POST /café HTTP/2.0", "host": {"of": "another program"}}
           ingress-0 {"request_uri": "/a?b=1"}"#,
    );
}

#[tokio::test]
async fn postern_s_own_logs_are_read() {
    for format in ["json", "nginx"] {
        let proxy = Postern::new(crate::BINARY)
            .flags(&format!("--access-log {format}"))
            .serve(everything_to("app"))
            .await;
        for (method, path) in [("GET", "/a?b=1"), ("POST", "/caf%C3%A9"), ("GET", "/a?b=1")] {
            proxy.request(method, &format!("http://a.test{path}")).await.echo();
        }
        until("three lines", async || proxy.process.stdout().lines().count() == 3).await;
        assert_reads(proxy.process.stderr() + &proxy.process.stdout());
    }
}

#[test]
fn lines_that_name_no_host_or_scheme_take_the_flags() {
    let input = "/a\nhttp://c.test/b\n{\"scheme\":\"http\",\"host\":\"d.test:8080\",\"target\":\"/c\"}";
    assert_eq!(
        listed(&read(input, "--host b.test --scheme https")),
        [
            "1 GET http://c.test/b",
            "1 GET http://d.test:8080/c",
            "1 GET https://a.test/a",
            "1 GET https://b.test/a"
        ]
    );
    let folder = folder(everything_to("old"), everything_to("new"), "http://c.test/\n/a");
    assert_refused(
        &run_in(&folder, "diff --old old.yaml --new new.yaml --requests urls"),
        "urls:2: the line names no host",
    );
}

#[test]
fn unreadable_lines_are_counted_by_cause() {
    let logged = |request: &str| format!("::1 - - [04/Dec/2026:09:15:00 +0000] \"{request}\n");
    let input = [
        LIST.into(),
        logged(r#"\x16\x03" 400"#)
            + &logged("\" 400")
            + &logged("OPTIONS * HTTP/1.1\" 200")
            + &logged("GET /cu"),
        "some words\n/my file\nftp://a.test/\n{\"target\":null}\n{\"target\n".into(),
        format!("/{}\n", "a".repeat(2 << 20)),
    ];
    let ran = read([input.concat().as_bytes(), b"/caf\xe9\n"].concat(), "");
    assert_eq!(listed(&ran), READ);
    let found = ran.json()["unreadable"].as_array().unwrap().clone();
    let expected = [
        (1, 8, "neither a URL"),
        (2, 4, "not an HTTP request"),
        (1, 6, "no path"),
        (1, 10, "neither http nor https"),
        (1, 9, "%20"),
        (1, 14, "UTF-8"),
        (1, 7, "ends inside"),
        (1, 12, "JSON is not valid"),
        (1, 11, "no `target`"),
        (1, 13, "longer"),
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (found, (lines, first, cause)) in found.iter().zip(expected) {
        assert_eq!((&found["lines"], &found["first"]), (&json!(lines), &json!(format!("urls:{first}"))));
        assert!(found["cause"].as_str().unwrap().contains(cause), "{found}");
    }
}

#[test]
fn input_that_is_empty_or_cut_short_never_passes_for_no_difference() {
    assert_refused(&read("", ""), "holds no request");
    assert_refused(&read("title\nwords\n", ""), "urls:2: neither a URL");
    let packed = gzip(log("", ""));
    assert_refused(&read(&packed[..packed.len() - 12], ""), "cut short");
    assert_refused(&read(b"PK\x03\x04", ""), "unpack it");
}

#[test]
fn requests_come_from_standard_input_and_a_closed_pipe_is_no_error() {
    let folder = folder(everything_to("old"), everything_to("new"), "");
    for is_read in [true, false] {
        let mut command = Command::new(crate::BINARY);
        command
            .args("diff --old old.yaml --new new.yaml --requests - --host a.test".split(' '))
            .current_dir(&folder);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout = child.stdout.take().filter(|_| is_read);
        child.stdin.take().unwrap().write_all(&gzip(LIST)).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(1), &b""[..]));
        assert_eq!(output.stdout.ends_with(b"3 of 3 requests (2 distinct) differ, for 1 cause.\n"), is_read);
    }
}
