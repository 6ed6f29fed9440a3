# For `promtool test rules`. Each case lists every alert that fires.
rule_files: [../../deploy/helm/postern/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: 404s that are new or far above a host's usual share, but not a steady share
    interval: 1m
    input_series:
      - series: postern_requests_total{job="p", instance="a", host="new", status="200"}
        values: 0+600x100
      - series: postern_requests_total{job="p", instance="a", host="new", status="404"}
        values: _x89 0+300x10
      - series: postern_requests_total{job="p", instance="a", host="worse", status="200"}
        values: 0+600x100
      - series: postern_requests_total{job="p", instance="a", host="worse", status="404"}
        values: 0+10x89 900+600x10
      - series: postern_requests_total{job="p", instance="a", host="steady", status="200"}
        values: 0+600x100
      - series: postern_requests_total{job="p", instance="a", host="steady", status="404"}
        values: 0+600x100
    promql_expr_test:
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 100m
        exp_samples:
          - {labels: '{alertname="PosternNotFoundJump", host="new"}', value: 1}
          - {labels: '{alertname="PosternNotFoundJump", host="worse"}', value: 1}

  - name: 5xx on one Ingress of two
    interval: 1m
    input_series:
      - series: postern_requests_total{job="p", instance="a", namespace="shop", ingress="bad", status="200"}
        values: 0+600x20
      - series: postern_requests_total{job="p", instance="a", namespace="shop", ingress="bad", status="502"}
        values: 0+60x20
      - series: postern_requests_total{job="p", instance="a", namespace="shop", ingress="good", status="200"}
        values: 0+600x20
      - series: postern_requests_total{job="p", instance="a", namespace="shop", ingress="good", status="502"}
        values: 0+12x20
    promql_expr_test:
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PosternServerErrors"}', value: 1}

  - name: one Service of two without endpoints
    interval: 1m
    input_series:
      - series: postern_backend_endpoints{job="p", instance="a", namespace="shop", service="down", port="80"}
        values: 0x20
      - series: postern_backend_endpoints{job="p", instance="a", namespace="shop", service="brief", port="80"}
        values: 2x17 0 0 0
    promql_expr_test:
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PosternNoEndpoints"}', value: 1}

  - name: one certificate of two near its end
    interval: 1m
    input_series:
      - series: postern_certificate_expiry_timestamp_seconds{job="p", instance="a", namespace="shop", secret="soon"}
        values: 864000x20
      - series: postern_certificate_expiry_timestamp_seconds{job="p", instance="a", namespace="shop", secret="later"}
        values: 2592000x20
    promql_expr_test:
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PosternCertificateExpiring"}', value: 1}

  - name: one replica of two near its connection limit
    interval: 1m
    input_series:
      - series: postern_connections{job="p", instance="a"}
        values: 90x20
      - series: postern_connections_limit{job="p", instance="a"}
        values: 100x20
      - series: postern_connections{job="p", instance="b"}
        values: 50x20
      - series: postern_connections_limit{job="p", instance="b"}
        values: 100x20
    promql_expr_test:
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PosternConnectionsNearLimit"}', value: 1}

  - name: a replica that stops answering, but not another program
    interval: 1m
    input_series:
      - series: up{job="p", instance="a"}
        values: 1x5 0x15
      - series: postern_build_info{job="p", instance="a"}
        values: 1x5
      - series: up{job="p", instance="other"}
        values: 0x20
    promql_expr_test:
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PosternReplicaDown"}', value: 1}

  - name: a stale watch, but not a quiet one
    interval: 1m
    input_series:
      - series: postern_watch_staleness_seconds{job="p", instance="a", kind="Ingress"}
        values: 0+60x20
      - series: postern_watch_staleness_seconds{job="p", instance="b", kind="Ingress"}
        values: 59x20
    promql_expr_test:
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PosternWatchStale"}', value: 1}

  - name: a replica left behind
    interval: 1m
    input_series:
      - series: postern_table_digest{job="p", instance="a"}
        values: 7x20
      - series: postern_table_digest{job="p", instance="b"}
        values: 8+1x20
    promql_expr_test:
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PosternReplicasDisagree"}', value: 1}

  - name: replicas scraped at different moments of steady change
    interval: 1m
    input_series:
      - series: postern_table_digest{job="p", instance="a"}
        values: 1+2x20
      - series: postern_table_digest{job="p", instance="b"}
        values: 2+2x20
    promql_expr_test:
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  - name: no leader, a last good value and denied writes
    interval: 1m
    input_series:
      - series: postern_leader{job="p", instance="a"}
        values: 0x20
      - series: postern_last_good_in_use{job="p", instance="a"}
        values: 1x20
      - series: postern_api_writes_total{job="p", instance="a", kind="Lease", result="denied"}
        values: 0+6x20
    promql_expr_test:
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PosternNoLeader"}', value: 1}
          - {labels: '{alertname="PosternLastGoodInUse"}', value: 1}
          - {labels: '{alertname="PosternWritesFailing"}', value: 1}

  - name: two healthy replicas
    interval: 1m
    input_series:
      - series: postern_leader{job="p", instance="a"}
        values: 1x20
      - series: postern_leader{job="p", instance="b"}
        values: 0x20
      - series: postern_table_digest{job="p", instance="a"}
        values: 7x20
      - series: postern_table_digest{job="p", instance="b"}
        values: 7x20
      - series: postern_last_good_in_use{job="p", instance="a"}
        values: 0x20
      - series: postern_api_writes_total{job="p", instance="a", kind="Lease", result="ok"}
        values: 0+30x20
    promql_expr_test:
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
