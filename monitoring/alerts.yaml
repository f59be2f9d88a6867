groups:
  - name: ragweir-gateways
    rules:
      - alert: RagweirTargetDown
        expr: up{job=~"ragweir-.*"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} cannot be scraped, so its alerts are blind."

      - alert: RagweirOutage
        expr: ragweir_workers_in_outage > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach a bridge or Redis. Each route's outage mode applies."
          description: The cause is in Envoy's log, on the line that says an outage began.

      - alert: RagweirRequestsUnavailable
        expr: |
          sum by (route) (rate(ragweir_outcome{outcome="refused", reason=~"outage|max_in_flight|wait_timeout|backend_failing|overloaded"}[5m]))
            / sum by (route) (rate(ragweir_outcome[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 1% of requests on {{ $labels.route }} get a 503 from ragweir."
          description: The reason label of ragweir_outcome says why.

      - alert: RagweirAnswersNotStored
        expr: |
          sum by (route, reason) (rate(ragweir_unstored{reason!~"client-left|outage"}[15m]))
            / on (route) group_left sum by (route) (rate(ragweir_outcome{outcome="miss"}[15m])) > 0.5
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Most answers on {{ $labels.route }} are not stored: {{ $labels.reason }}."

      - alert: RagweirBodiesLate
        expr: |
          sum by (route) (rate(ragweir_outcome{outcome="bypass", reason="late-body"}[5m]))
            / sum by (route) (rate(ragweir_outcome[5m])) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Requests on {{ $labels.route }} wait 2 s for their body and skip the cache."
          description: "Set allow_on_headers_stop_iteration in Envoy, or hold_headers: false in the policy."

  - name: ragweir-bridges
    rules:
      - alert: RagweirBridgeNotReady
        expr: ragweir_bridge_ready == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The bridge at {{ $labels.instance }} gets no answer from Redis."

      - alert: RagweirPurgesFailing
        expr: increase(ragweir_bridge_purges_total{result="failed"}[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "A {{ $labels.kind }} purge failed at {{ $labels.instance }}, and may not be in force."
          description: A feed sends it again. Any other sender has to do so itself.

      - alert: RagweirBatchesRefused
        expr: rate(ragweir_bridge_refused_batches_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The bridge at {{ $labels.instance }} turns filters away: {{ $labels.reason }}."
          description: Compare RAGWEIR_BRIDGE_SECRET and the release on both sides.

      - alert: RagweirRedisSlow
        expr: |
          histogram_quantile(0.99, sum by (instance, le) (rate(ragweir_bridge_redis_seconds_bucket[5m]))) > 0.064
            or on (instance) ragweir_bridge_redis_slow == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Round trips from {{ $labels.instance }} to Redis stay above 50 ms, or over 1% of commands take more than 64 ms."
          description: Requests that need Redis wait for it. A round trip beyond the policy's bridge.timeout is an outage.

      - alert: RagweirRedisFull
        expr: rate(ragweir_bridge_stores_total{result="no-room"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Redis has no room for answers from {{ $labels.instance }}."
          description: Set maxmemory-policy volatile-lru, or raise maxmemory.

      - alert: RagweirEntriesDamaged
        expr: increase(ragweir_bridge_decode_errors_total{reason="damaged"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} found damaged entries, and served them as misses."
          description: Something other than a bridge may be writing to ragweir's keys.

      - alert: RagweirBackendBehind
        expr: rate(ragweir_bridge_version_mismatches_total[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Answers seen by {{ $labels.instance }} still declare a purged document or index version."
          description: They are not stored. A backend replica or a re-embedding job is lagging.

      - alert: RagweirBudgetRunningOut
        expr: sum by (type) (increase(ragweir_bridge_budget_warnings_total[15m])) > 0
        labels: { severity: info }
        annotations:
          summary: "A budget has raised a {{ $labels.type }}."
          description: The status page and GET /v1/warnings name its tenant.

      - alert: RagweirWebhookFailing
        expr: rate(ragweir_bridge_webhook_failures_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The webhook does not take the warnings of {{ $labels.instance }}, which sends them again."

  - name: ragweir-feeds
    rules:
      - alert: RagweirFeedFailing
        expr: ragweir_feed_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The feed at {{ $labels.instance }} cannot reach its source or a bridge."

      - alert: RagweirFeedLagging
        expr: ragweir_feed_lag_seconds > 60
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A change has waited over a minute at {{ $labels.instance }}, so old answers are served."

      - alert: RagweirFeedDeadLetters
        expr: ragweir_feed_dead_letters > 0
        labels: { severity: warning }
        annotations:
          summary: "The feed at {{ $labels.instance }} has set changes aside. They have purged nothing."
