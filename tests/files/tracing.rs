//! Spans, as a real Jaeger receives and shows them.

use std::process::Command;

use testkit::{
    Backend, Bare, Ingress, Objects, Process, Proxy, Request, Signal, Value, config_map, eventually,
    in_own_network, ingress, json, service, until,
};

const CALLER: &str = "b7ad6b7169203331";
const HTTP: [(&str, &str); 1] = [("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4318")];
const GRPC: [(&str, &str); 2] =
    [("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4317"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")];

struct Jaeger(#[expect(dead_code, reason = "it runs until it is dropped")] Process);

impl Jaeger {
    async fn start() -> Self {
        let receivers = [
            "--collector.otlp.grpc.host-port=127.0.0.1:4317",
            "--collector.otlp.http.host-port=127.0.0.1:4318",
        ];
        let process =
            Process::spawn(Command::new("jaeger").args(receivers).env("OTEL_TRACES_SAMPLER", "always_off"));
        process.logged(r#""status":"ready""#).await;
        Self(process)
    }

    /// Waits for this many spans, and gives them in the order in which they started.
    async fn trace(&self, id: &str, count: usize) -> (Vec<Value>, Value) {
        let request =
            Request::new(([127, 0, 0, 1], 16686).into(), "GET", &format!("http://jaeger/api/traces/{id}"));
        eventually("the trace", async || {
            let mut trace = request.clone().await.json()["data"].get_mut(0)?.take();
            let mut spans = trace["spans"].as_array().filter(|spans| spans.len() >= count)?.clone();
            spans.sort_by_key(|span| span["startTime"].as_u64());
            Some((spans, trace["processes"]["p1"]["serviceName"].take()))
        })
        .await
    }
}

fn tag<'a>(span: &'a Value, key: &str) -> &'a Value {
    span["tags"]
        .as_array()
        .unwrap()
        .iter()
        .find(|tag| tag["key"] == key)
        .map_or(&Value::Null, |tag| &tag["value"])
}

fn site() -> Ingress {
    ingress("site").host("a.test", ["Prefix /orders -> app"])
}

async fn serve(objects: impl Objects, flags: &str, variables: &[(&str, &str)]) -> Proxy {
    let brisk = [("OTEL_BSP_SCHEDULE_DELAY", "20")];
    crate::postern()
        .flags(flags)
        .serve_with(objects, |command| _ = command.envs(brisk).envs(variables.iter().copied()))
        .await
}

fn traceparent(trace_id: &str, flags: &str) -> String {
    format!("00-{trace_id}-{CALLER}-{flags}")
}

#[test]
fn a_request_with_external_auth_and_a_retry_is_one_trace_under_its_callers() {
    in_own_network(async {
        let jaeger = Jaeger::start().await;
        for (variables, id) in [(&HTTP[..], "a".repeat(32)), (&GRPC, "b".repeat(32))] {
            let [auth, one, two] = ["auth", "one", "two"].map(Backend::start);
            let site =
                site().annotate("nginx/auth-url", format!("http://{}/check?key=hunter2", auth.address));
            let site = site
                .annotate("nginx/proxy-next-upstream", "http_503")
                .annotate("nginx/proxy-next-upstream-tries", 2);
            let proxy =
                serve((site, service("app").endpoint(one.address).endpoint(two.address)), "", variables)
                    .await;
            [&one, &two].iter().for_each(|backend| backend.behave(|it| it.status = Some(503)));
            let request =
                proxy.get("http://a.test/orders/7?token=hunter2").header("authorization", "Bearer hunter2");
            assert_eq!(request.header("traceparent", traceparent(&id, "01")).await.status, 503);

            let (spans, service_name) = jaeger.trace(&id, 4).await;
            assert_eq!(service_name, "postern");
            assert_eq!(
                Vec::from_iter(spans.iter().map(|it| &it["operationName"])),
                ["GET /orders", "auth", "GET", "GET"]
            );
            let parents = Vec::from_iter(spans.iter().map(|span| span["references"][0]["spanID"].clone()));
            let own = &spans[0]["spanID"];
            assert_eq!(parents, [&json!(CALLER), own, own, own].map(Value::clone));
            let keys = [
                "span.kind",
                "http.route",
                "url.path",
                "postern.object",
                "http.response.status_code",
                "error",
            ];
            assert_eq!(
                json!(keys.map(|key| tag(&spans[0], key))),
                json!(["server", "/orders", "/orders/7", "Ingress shop/site", 503, true])
            );
            assert_eq!(tag(&spans[3], "http.request.resend_count"), 1);
            for span in &spans[1..] {
                let backend = [&one, &two]
                    .into_iter()
                    .find(|it| *tag(span, "server.port") == it.address.port())
                    .unwrap_or(&auth);
                let told = format!("00-{id}-{}-01", span["spanID"].as_str().unwrap());
                assert_eq!(backend.requests()[0].header("traceparent"), Some(&*told));
            }
            assert!(!json!(spans).to_string().contains("hunter2"));
            assert_eq!(proxy.access("/orders/7?token=hunter2").await["trace_id"], id);
        }
    });
}

#[test]
fn ingress_nginxs_keys_and_annotations_work_unchanged_and_the_log_leads_to_the_trace() {
    in_own_network(async {
        let jaeger = Jaeger::start().await;
        let keys = config_map(
            "nginx",
            [
                ("otlp-collector-host", "127.0.0.1"),
                ("otel-service-name", "door"),
                ("otel-schedule-delay-millis", "600000"),
            ],
        );
        let traced = ingress("traced")
            .host("a.test", ["Prefix /cart -> missing"])
            .annotate("nginx/enable-opentelemetry", true);
        let traced = traced
            .annotate("nginx/opentelemetry-operation-name", "$ingress_name $uri")
            .annotate("nginx/opentelemetry-trust-incoming-span", false);
        let mut proxy = serve(
            (keys, site(), traced),
            "--dialect ingress-nginx --configmap shop/nginx --drain-delay 0s",
            &[],
        )
        .await;
        assert_eq!(proxy.get("http://a.test/orders").await.echo().header("traceparent"), None);
        proxy.get("http://a.test/cart").header("traceparent", traceparent(&"c".repeat(32), "00")).await;
        let id = proxy.access("/cart").await["trace_id"].as_str().unwrap().to_owned();
        assert_ne!(id, "c".repeat(32));

        // Long before its batch is due.
        proxy.process.signal(Signal::TERM);
        proxy.process.exit().await;
        let (spans, service_name) = jaeger.trace(&id, 1).await;
        assert_eq!(
            json!([service_name, spans[0]["operationName"], tag(&spans[0], "postern.reason")]),
            json!(["door", "traced /cart", "no_service"])
        );
    });
}

#[tokio::test]
async fn a_callers_decision_holds_and_the_ratio_decides_the_rest() {
    let collector = Backend::start("collector");
    let endpoint = format!("http://{}", collector.address);
    let sampler = [("OTEL_TRACES_SAMPLER", "parentbased_traceidratio"), ("OTEL_TRACES_SAMPLER_ARG", "0.5")];
    let exporter =
        [("OTEL_EXPORTER_OTLP_ENDPOINT", &*endpoint), ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=edge")];
    let proxy = serve(site(), "", &[sampler, exporter].concat()).await;
    let request = proxy.get("http://a.test/orders");
    let unsampled = traceparent(&"1".repeat(32), "00");
    assert_eq!(
        request.clone().header("traceparent", &unsampled).await.echo().header("traceparent"),
        Some(&*unsampled)
    );
    let (mut connection, mut sampled) = (request.connect().await.unwrap(), 0);
    for _ in 0..200 {
        let echo = connection.send(request.clone()).await.unwrap().echo();
        sampled += u32::from(echo.header("traceparent").unwrap().ends_with("-01"));
    }
    assert!((50..150).contains(&sampled), "{sampled}");
    proxy.metric("postern_spans_exported_total", |count| count == f64::from(2 * sampled)).await;
    let posted = &collector.requests()[0];
    assert_eq!((&*posted.target, posted.header("x-team")), ("/v1/traces", Some("edge")));
}

#[tokio::test]
async fn a_collector_that_hangs_costs_spans_and_no_request() {
    let collector = Bare::start().await;
    let endpoint = format!("http://{}", collector.address);
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*endpoint),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "600000"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "8"),
    ];
    let proxy = serve(site(), "", &variables).await;
    proxy.expect(["http://a.test/orders -> app"]).await;
    let hanging = collector.request().await;
    proxy.expect(["http://a.test/orders -> app"; 10]).await;
    proxy.metric("postern_spans_dropped_total", |count| count == 12.0).await;
    drop((hanging, collector));
    until("the rest", async || proxy.metrics().await.get("postern_spans_dropped_total") == Some(22.0)).await;
    proxy.process.logged("cannot send spans to 127.0.0.1").await;
}
