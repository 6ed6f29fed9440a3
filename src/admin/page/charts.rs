//! A route's request rate, error share and latency: each as a figure for now, and a line for the last minutes.

use proxy::telemetry::{History, Sample};

use super::html::Html;

const WIDTH: f32 = 60.0;
const HEIGHT: f32 = 14.0;

pub fn draw(history: &History, out: &mut Html) {
    let History { samples, recent, recent_seconds } = history;
    if samples.iter().chain([recent]).all(|sample| sample.requests == 0) {
        out.element("span", "faint", "no requests");
        return;
    }
    let each = |total: f32, sample: &Sample| total / sample.requests.max(1) as f32;
    let errors = |sample: &Sample| each(sample.errors as f32, sample) * 100.0;
    let millis = |sample: &Sample| each(sample.seconds, sample) * 1000.0;
    let rates = samples.iter().map(|sample| sample.requests as f32 / Sample::PERIOD.as_secs_f32());
    chart("rate", rates, (recent.requests as f32 / recent_seconds, "/s"), out);
    let class = if recent.errors > 0 { "errors bad" } else { "errors" };
    chart(class, samples.iter().map(errors), (errors(recent), "% 5xx"), out);
    chart("latency", samples.iter().map(millis), (millis(recent), " ms"), out);
}

fn chart(class: &'static str, earlier: impl Iterator<Item = f32>, (now, unit): (f32, &str), out: &mut Html) {
    let mut values = Vec::from_iter(earlier.chain([now]));
    values.resize(values.len().max(2), now);
    let (highest, step) =
        (values.iter().copied().fold(f32::MIN_POSITIVE, f32::max), WIDTH / (values.len() - 1) as f32);
    let point = |(position, value): (usize, &f32)| {
        format!("{:.1},{:.1} ", position as f32 * step, HEIGHT * (1.0 - value / highest))
    };
    out.markup("<span class=\"chart ")
        .markup(class)
        .markup("\"><svg viewBox=\"0 -1 60 16\" aria-hidden=\"true\"><polyline");
    out.attribute("points", String::from_iter(values.iter().enumerate().map(point))).markup("/></svg>");
    let decimals = usize::from(now > 0.0 && now < 10.0);
    out.text(format_args!("{now:.decimals$}{unit}")).markup("</span>");
}
