# Prometheus alerting rules, for a scrape job named streamer. See docs/operations.md.
groups:
  - name: streamer
    rules:
      - alert: StreamerDown
        expr: up{job="streamer"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The scrape fails. If the service exited, its last log line gives the cause.

      - alert: StreamerNotReady
        expr: streamer_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Events are rejected, most likely because the disk is full. See `streamer status`.

      - alert: StreamerLimited
        expr: streamer_limited == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A budget keeps the threshold above the configured one. See `streamer status`.

      - alert: StreamerErasureOverdue
        expr: streamer_erasure_overdue == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Deleted baskets may still be on disk after erase_after. See the log.

      # Only a time window has a watermark. Set the limit above the input's longest normal idle time.
      - alert: StreamerWindowStale
        expr: streamer_watermark_age_seconds > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The time window is {{ $value | humanizeDuration }} behind the wall clock.

      # Uses the minimum lag over 10 minutes, so that a transient burst does not fire the alert.
      - alert: StreamerLagging
        expr: min_over_time(streamer_kafka_lag[10m]) > 100000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The rules are at least {{ $value | humanize }} offsets behind the input topic.

      - alert: StreamerRejecting
        expr: increase(streamer_kafka_rejects_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Invalid records were skipped. The rejects topic has their positions and reasons.

      - alert: StreamerPaused
        expr: streamer_kafka_paused == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Consumption from Kafka is paused. See `streamer status`.

      - alert: StreamerDisconnected
        expr: streamer_kafka_connected == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The Kafka consumer or producer is disconnected. See `streamer status`.
