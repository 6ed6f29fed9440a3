# One job is one installation. Scrape it with `honor_labels: true`, so that `namespace` and `service` stay the
# application's.
groups:
  - name: postern.traffic
    rules:
      - alert: PosternNotFoundJump
        # The share of 404s against that of the hour before, in which there may have been none.
        expr: |
          sum by (job, host) (rate(postern_requests_total{status="404"}[5m])) > 0.1
          and
          sum by (job, host) (rate(postern_requests_total{status="404"}[5m]))
            / sum by (job, host) (rate(postern_requests_total[5m]))
          > 0.1 + 2 * (
            sum by (job, host) (rate(postern_requests_total{status="404"}[1h] offset 15m))
              / sum by (job, host) (rate(postern_requests_total[1h] offset 15m)) > 0
            or 0 * sum by (job, host) (rate(postern_requests_total[1h] offset 15m))
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 404s have jumped on {{ or $labels.host "hosts that no Ingress names" }}.
          action: >-
            Read `reason` in the access log. With `no_route`, an Ingress was changed, deleted or moved to another
            class, so restore it. With none, the application itself returns 404, so check its paths and any rewrite.
      - alert: PosternServerErrors
        expr: |
          sum by (job, namespace, ingress) (rate(postern_requests_total{status=~"5.."}[5m])) > 0.1
          and
          sum by (job, namespace, ingress) (rate(postern_requests_total{status=~"5.."}[5m]))
            / sum by (job, namespace, ingress) (rate(postern_requests_total[5m])) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Over 5% of requests to Ingress {{ $labels.namespace }}/{{ $labels.ingress }} get a 5xx.
          action: >-
            Group postern_requests_total by `reason`, and look the reason up in docs/troubleshooting.md. With none,
            the application sent the error, so read its logs.
      - alert: PosternNoEndpoints
        expr: max by (job, namespace, service, port) (postern_backend_endpoints) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Service {{ $labels.namespace }}/{{ $labels.service }} has no ready endpoint on port {{ $labels.port }}.
          action: >-
            Run `kubectl describe` on the Service. Check that it exists and has that port, that its selector matches
            Pods, and that they are ready.
      - alert: PosternCertificateExpiring
        expr: min by (job, namespace, secret) (postern_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The certificate in Secret {{ $labels.namespace }}/{{ $labels.secret }} has under 14 days left.
          action: Renew it. If cert-manager issues it, `kubectl describe certificate` says why it has not.
      - alert: PosternConnectionsNearLimit
        expr: postern_connections / postern_connections_limit > 0.8
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Replica {{ $labels.instance }} holds over 80% of the connections that it may.
          action: Add replicas, or raise --max-connections and the limit on open files.
  - name: postern.control
    rules:
      - alert: PosternReplicaDown
        expr: up == 0 and on (job, instance) max_over_time(postern_build_info[1h])
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Replica {{ $labels.instance }} cannot be scraped.
          action: Run `kubectl describe` on its Pod, and look for restarts, a memory limit or a NetworkPolicy.
      - alert: PosternWatchStale
        expr: max by (job, instance) (postern_watch_staleness_seconds) > 300
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Replica {{ $labels.instance }} has not heard from the API server, and serves an old table.
          action: >-
            Read its log for `cannot list` or `cannot watch`, then fix the RBAC or the network. Don't restart it
            first, since a new Pod has no table until it reaches the API server.
      - alert: PosternReplicasDisagree
        # While every replica's table keeps changing, scrapes at different moments differ harmlessly.
        expr: |
          max by (job) (postern_table_digest) != min by (job) (postern_table_digest)
          and min by (job) (changes(postern_table_digest[5m])) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The replicas of {{ $labels.job }} serve different routes or certificates.
          action: >-
            Finish any stuck rollout. Otherwise compare postern_watch_staleness_seconds and postern_last_good_in_use
            between replicas, and fix the watch or the object.
      - alert: PosternLastGoodInUse
        expr: max by (job) (postern_last_good_in_use) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} serves a last good value, which a restart would forget."
          action: >-
            Find the object with `kubectl get events --all-namespaces --field-selector source=postern`, and fix it
            before the next rollout.
      - alert: PosternNoLeader
        expr: max by (job) (postern_leader) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No replica of {{ $labels.job }} holds the Lease, so status and Events are not written.
          action: Read a replica's log for `cannot take the Lease`, and check its Role. Traffic is not affected.
      - alert: PosternWritesFailing
        expr: sum by (job, kind) (rate(postern_api_writes_total{result=~"denied|failed"}[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} keeps failing to write objects of kind {{ $labels.kind }}."
          action: Read the leader's log for the API server's answer, and check RBAC and admission webhooks.
