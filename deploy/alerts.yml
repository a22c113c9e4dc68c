# Prometheus alert rules. Every process reports the queues of the whole fleet, hence max().
# docs/how-to/runbook.md has an entry for each alert.
groups:
  - name: tidewire
    rules:
      # A process that is down reports nothing, so these three look for metrics that are missing.
      - alert: TidewireIsDown
        expr: absent(tidewire_redis_up)
        for: 1m
        labels: { severity: page }
        annotations: { summary: "No Tidewire process reports metrics: all are down, or none is scraped." }
      # The API and the broadcaster both report viewers, and only the broadcaster reports sockets.
      - alert: TidewireNoApi
        expr: absent(tidewire_viewers unless tidewire_sockets unless tidewire_slots) and on () count(tidewire_redis_up)
        for: 1m
        labels: { severity: page }
        annotations: { summary: "No API process is up, so nothing can be created or fetched." }
      - alert: TidewireNoBroadcaster
        expr: absent(tidewire_sockets) and on () count(tidewire_redis_up)
        for: 1m
        labels: { severity: page }
        annotations: { summary: "No broadcaster is up, so WebSocket viewers get nothing." }
      - alert: TidewireRedisDown
        expr: min(tidewire_redis_up) == 0
        for: 30s
        labels: { severity: page }
        annotations: { summary: "A Tidewire process can't reach Redis; creates fail and streams are paused." }
      - alert: TidewireNoWorkers
        expr: max(tidewire_workers) == 0
        for: 1m
        labels: { severity: page }
        annotations: { summary: "No worker is alive." }
      - alert: TidewireInteractiveWorkWaits
        expr: max(tidewire_queue_age_seconds{priority="interactive"}) > 5
        for: 2m
        labels: { severity: page }
        annotations: { summary: "Interactive generations wait: add workers, or look for an upstream cool-down." }
      - alert: TidewireAttemptsFail
        expr: sum(rate(tidewire_attempts_total{outcome=~"failed|interrupted"}[5m])) / sum(rate(tidewire_attempts_total[5m])) > 0.1
        for: 10m
        labels: { severity: warn }
        annotations: { summary: "More than a tenth of upstream requests fail." }
      - alert: TidewireFramesAreLate
        expr: histogram_quantile(0.99, sum by (le) (rate(tidewire_frame_delay_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: { severity: warn }
        annotations: { summary: "Redis is slow to take frames: check its disk and CPU." }
      - alert: TidewireEventLoopLags
        expr: histogram_quantile(0.99, sum by (le, instance) (rate(tidewire_event_loop_lag_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: { severity: warn }
        annotations: { summary: "{{ $labels.instance }} is short of CPU: add processes to its tier." }
      - alert: TidewireWebhooksPileUp
        expr: max(tidewire_webhooks_pending) > 1000
        for: 15m
        labels: { severity: warn }
        annotations: { summary: "Webhooks aren't being delivered." }
      - alert: TidewireResultsWaitForTheDatabase
        expr: max(tidewire_archive_backlog_age_seconds) > 60
        for: 1m
        labels: { severity: page }
        annotations: { summary: "Results are piling up in Redis: the database is away, full or slow. Run tidewire doctor." }
      - alert: TidewireRedisIsFillingUp
        expr: max(tidewire_redis_memory_ratio) > 0.6
        for: 10m
        labels: { severity: warn }
        annotations: { summary: "Redis is close to refusing background work: raise maxmemory, or set up a database." }
      - alert: TidewireRedisRefusesWork
        expr: max by (priority) (tidewire_redis_too_full) == 1
        for: 1m
        labels: { severity: page }
        annotations: { summary: "Redis is too full to take {{ $labels.priority }} work." }
