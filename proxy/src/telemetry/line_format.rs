//! The access log as a line of variables, by default in ingress-nginx's layout.

use std::io::Write;
use std::sync::LazyLock;

use http::HeaderMap;
use postern_core::policy::{Variables, push_seconds};
use postern_core::spec::{Builtin, Piece, Reason, Settings, Template, Variable};

use super::clock::Clock;
use super::record::Record;

static DEFAULT: LazyLock<Template> = LazyLock::new(|| {
    let line = "$remote_addr - $remote_user [$time_local] \"$request\" $status $body_bytes_sent \"$http_referer\" \
                \"$http_user_agent\" $request_length $request_time [$proxy_upstream_name] \
                [$proxy_alternative_upstream_name] $upstream_addr $upstream_response_length \
                $upstream_response_time $upstream_status $req_id";
    Template::parse(line, |_| false).expect("every variable in the default line is known")
});

static HOSTNAME: LazyLock<Option<Vec<u8>>> =
    LazyLock::new(|| std::fs::read("/proc/sys/kernel/hostname").ok());

pub fn push_line(settings: &Settings, record: &Record<'_>, clock: &Clock, out: &mut Vec<u8>) {
    for piece in settings.log_format.as_ref().unwrap_or(&DEFAULT).pieces() {
        let variable = match piece {
            Piece::Text(text) => {
                out.extend_from_slice(text.as_bytes());
                continue;
            }
            Piece::Variable(variable) => variable,
        };
        let start = out.len();
        if push_variable(variable, record, clock, out).is_none() && !settings.log_escapes_json {
            out.push(b'-');
        }
        if !super::access_log::is_plain(&out[start..]) {
            let value = out.split_off(start);
            if settings.log_escapes_json {
                super::access_log::push_escaped(&value, out)
            } else {
                push_escaped(&value, out)
            }
        }
    }
    out.push(b'\n');
}

fn push_variable(variable: &Variable, record: &Record<'_>, clock: &Clock, out: &mut Vec<u8>) -> Option<()> {
    let of_response = |headers, out| {
        Variables { response: Some((record.status, headers)), ..record.variables() }.push(variable, out)
    };
    let builtin = match variable {
        Variable::Builtin(builtin) => builtin,
        Variable::ResponseHeader(_) | Variable::ResponseCookie(_) => {
            return of_response(&record.headers?.upstream, out);
        }
        Variable::SentHeader(_) => return of_response(&record.headers?.sent, out),
        Variable::Own(_) => {
            let none = HeaderMap::new();
            let response = Some((record.status, record.headers.map_or(&none, |headers| &headers.upstream)));
            return Variables { response, ..record.variables() }.push(variable, out);
        }
        _ => return record.variables().push(variable, out),
    };
    let (trace, duration) = (record.trace, record.duration);
    let number =
        |number: u64, out: &mut Vec<u8>| out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    let last_attempt =
        || duration.saturating_sub(trace.started.map_or(duration, |started| started - record.started));
    match builtin {
        Builtin::Status => out.extend_from_slice(record.status.as_str().as_bytes()),
        Builtin::Reason => out.extend_from_slice(record.reason?.name().as_bytes()),
        Builtin::TimeLocal => out.extend_from_slice(clock.now().0.common.as_bytes()),
        Builtin::TimeIso => write!(out, "{}+00:00", clock.now().0.iso).ok()?,
        Builtin::RequestLength => number(record.request_length(), out),
        Builtin::RequestTime => push_seconds(duration, out),
        Builtin::BodyBytesSent => number(record.sent_bytes, out),
        Builtin::UpstreamAddress => {
            let last = trace.endpoint?;
            trace.earlier.iter().try_for_each(|attempt| write!(out, "{}, ", attempt.endpoint)).ok()?;
            super::access_log::push_address(last, out);
        }
        Builtin::UpstreamLength => {
            trace.endpoint?;
            trace.earlier.iter().for_each(|_| out.extend_from_slice(b"0, "));
            number(if trace.status.is_some() { record.sent_bytes } else { 0 }, out);
        }
        Builtin::UpstreamBytesSent => number(trace.endpoint.map(|_| record.request_length())?, out),
        Builtin::UpstreamBytesReceived => number(trace.status.map(|_| record.sent_bytes)?, out),
        // A request is read only once the one before it has been answered.
        Builtin::Pipelined => out.push(b'.'),
        Builtin::UpstreamTime => {
            trace.endpoint?;
            for attempt in &trace.earlier {
                push_seconds(attempt.duration, out);
                out.extend_from_slice(b", ");
            }
            push_seconds(last_attempt(), out);
        }
        Builtin::UpstreamHeaderTime => push_seconds(trace.latency?, out),
        Builtin::UpstreamConnectTime => push_seconds(trace.latency.and(Some(trace.connecting))?, out),
        Builtin::RequestCompletion => out.extend_from_slice(if record.is_complete { b"OK" } else { b"" }),
        Builtin::Connection => number(record.connection, out),
        Builtin::ConnectionRequests => number(record.position.into(), out),
        Builtin::Hostname => out.extend_from_slice(HOSTNAME.as_ref()?.trim_ascii()),
        Builtin::ProcessId => number(std::process::id().into(), out),
        Builtin::UpstreamStatus => {
            let failed =
                || record.reason.filter(|reason| *reason != Reason::ClientClosed).map(Reason::status);
            let last = trace.endpoint.and(trace.status.or_else(failed))?;
            trace.earlier.iter().try_for_each(|attempt| write!(out, "{}, ", attempt.status.as_str())).ok()?;
            out.extend_from_slice(last.as_str().as_bytes());
        }
        _ => record.variables().push(variable, out)?,
    }
    Some(())
}

fn push_escaped(value: &[u8], out: &mut Vec<u8>) {
    for byte in value {
        if super::access_log::is_plain(&[*byte]) {
            out.push(*byte);
        } else {
            let _ = write!(out, "\\x{byte:02X}");
        }
    }
}
