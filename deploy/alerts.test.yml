# Checks that each rule fires when it should, and that none fires for a healthy fleet.
# Run it with: promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: a healthy fleet raises nothing
    interval: 1m
    input_series:
      - { series: 'tidewire_redis_up{instance="api"}', values: 1x30 }
      - { series: 'tidewire_redis_up{instance="broadcaster"}', values: 1x30 }
      - { series: 'tidewire_viewers{instance="api"}', values: 5x30 }
      - { series: 'tidewire_viewers{instance="broadcaster"}', values: 5x30 }
      - { series: 'tidewire_sockets{instance="broadcaster"}', values: 5x30 }
      - { series: 'tidewire_workers{instance="api"}', values: 2x30 }
      - { series: 'tidewire_queue_age_seconds{priority="interactive"}', values: 1x30 }
      - { series: 'tidewire_queue_age_seconds{priority="background"}', values: 900x30 }
      - { series: 'tidewire_attempts_total{outcome="completed"}', values: 0+95x30 }
      - { series: 'tidewire_attempts_total{outcome="failed"}', values: 0+5x30 }
      - { series: 'tidewire_frame_delay_seconds_bucket{le="0.01"}', values: 0+100x30 }
      - { series: 'tidewire_frame_delay_seconds_bucket{le="+Inf"}', values: 0+100x30 }
      - { series: 'tidewire_event_loop_lag_seconds_bucket{instance="api", le="0.01"}', values: 0+100x30 }
      - { series: 'tidewire_event_loop_lag_seconds_bucket{instance="api", le="+Inf"}', values: 0+100x30 }
      - { series: tidewire_webhooks_pending, values: 20x30 }
      - { series: tidewire_archive_backlog_age_seconds, values: 2x30 }
      - { series: tidewire_redis_memory_ratio, values: 0.3x30 }
      - { series: 'tidewire_redis_too_full{priority="batch"}', values: 0x30 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 25m, exp_samples: [] }

  - name: every process is down
    interval: 1m
    input_series:
      - { series: 'tidewire_redis_up{instance="api"}', values: 1x4 stale }
      - { series: 'tidewire_viewers{instance="api"}', values: 5x4 stale }
      - { series: 'tidewire_workers{instance="api"}', values: 2x4 stale }
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="TidewireIsDown"}', value: 1 }

  - name: only the API is down
    interval: 1m
    input_series:
      - { series: 'tidewire_redis_up{instance="broadcaster"}', values: 1x10 }
      - { series: 'tidewire_viewers{instance="broadcaster"}', values: 5x10 }
      - { series: 'tidewire_sockets{instance="broadcaster"}', values: 5x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="TidewireNoApi"}', value: 1 }

  - name: only the API is up
    interval: 1m
    input_series:
      - { series: 'tidewire_redis_up{instance="api"}', values: 1x10 }
      - { series: 'tidewire_viewers{instance="api"}', values: 5x10 }
      - { series: 'tidewire_workers{instance="api"}', values: 0x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="TidewireNoBroadcaster"}', value: 1 }
          - { labels: '{alertname="TidewireNoWorkers"}', value: 1 }

  - name: every process is up, and everything else is wrong
    interval: 1m
    input_series:
      - { series: 'tidewire_redis_up{instance="api"}', values: 0x30 }
      - { series: 'tidewire_redis_up{instance="broadcaster"}', values: 1x30 }
      - { series: 'tidewire_viewers{instance="api"}', values: 5x30 }
      - { series: 'tidewire_sockets{instance="broadcaster"}', values: 5x30 }
      - { series: 'tidewire_queue_age_seconds{priority="interactive"}', values: 9x30 }
      - { series: 'tidewire_attempts_total{outcome="completed"}', values: 0+80x30 }
      - { series: 'tidewire_attempts_total{outcome="failed"}', values: 0+20x30 }
      - { series: 'tidewire_frame_delay_seconds_bucket{le="0.1"}', values: 0+50x30 }
      - { series: 'tidewire_frame_delay_seconds_bucket{le="1.0"}', values: 0+100x30 }
      - { series: 'tidewire_frame_delay_seconds_bucket{le="+Inf"}', values: 0+100x30 }
      - { series: 'tidewire_event_loop_lag_seconds_bucket{instance="api", le="0.1"}', values: 0+50x30 }
      - { series: 'tidewire_event_loop_lag_seconds_bucket{instance="api", le="1.0"}', values: 0+100x30 }
      - { series: 'tidewire_event_loop_lag_seconds_bucket{instance="api", le="+Inf"}', values: 0+100x30 }
      - { series: tidewire_webhooks_pending, values: 2000x30 }
      - { series: tidewire_archive_backlog_age_seconds, values: 0+60x30 }
      - { series: tidewire_redis_memory_ratio, values: 0.75x30 }
      - { series: 'tidewire_redis_too_full{priority="batch"}', values: 1x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="TidewireRedisDown"}', value: 1 }
          - { labels: '{alertname="TidewireInteractiveWorkWaits"}', value: 1 }
          - { labels: '{alertname="TidewireAttemptsFail"}', value: 1 }
          - { labels: '{alertname="TidewireFramesAreLate"}', value: 1 }
          - { labels: '{alertname="TidewireEventLoopLags"}', value: 1 }
          - { labels: '{alertname="TidewireWebhooksPileUp"}', value: 1 }
          - { labels: '{alertname="TidewireResultsWaitForTheDatabase"}', value: 1 }
          - { labels: '{alertname="TidewireRedisIsFillingUp"}', value: 1 }
          - { labels: '{alertname="TidewireRedisRefusesWork"}', value: 1 }
