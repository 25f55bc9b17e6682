groups:
  - name: covey
    rules:
      - alert: CoveyDown
        expr: absent(covey_ready == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica is ready.
          description: Read the pods' logs. A start that is rejected says why in its last line.

      - alert: CoveyReplicaDown
        expr: up{job="covey"} == 0 or covey_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or is not ready."
          description: This is longer than compiling or draining takes. Read the pod's log and events.

      - alert: CoveyRestarting
        expr: changes(process_start_time_seconds{job="covey"}[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting."
          description: If it is killed for memory, set COVEY_MEMORY below the container's limit.

      - alert: CoveyCallsFailing
        expr: |
          sum(rate(covey_server_latency_seconds_count{status=~"INTERNAL|UNAVAILABLE|DATA_LOSS"}[5m]))
            / sum(rate(covey_server_latency_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls fail through no fault of their callers."
          description: The log has each one at level error, with its cause.

      - alert: CoveyFault
        # A series starts at 1, which increase() does not count, so the second half looks for new series.
        expr: |
          increase(covey_server_latency_seconds_count{status=~"INTERNAL|DATA_LOSS"}[15m]) > 0
            or (covey_server_latency_seconds_count{status=~"INTERNAL|DATA_LOSS"}
              unless last_over_time(covey_server_latency_seconds_count[1h] offset 15m))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.method }} ended with {{ $labels.status }} on {{ $labels.instance }}."
          description: INTERNAL is a bug in Covey. DATA_LOSS is a damaged file, which lists mark as damaged.

      - alert: CoveyRefusingWork
        expr: |
          sum(rate(covey_server_latency_seconds_count{status="RESOURCE_EXHAUSTED"}[5m]))
            / sum(rate(covey_server_latency_seconds_count[5m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls meet a limit."
          description: Each error names its limit. A full queue needs more replicas, and a large table more memory.

      - alert: CoveyPredictSlow
        expr: |
          histogram_quantile(0.99,
            sum by (le) (rate(covey_server_latency_seconds_bucket{method="Predict", status="OK"}[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One Predict in a hundred takes over {{ $value | humanizeDuration }}."
          description: Look at cache misses and the store's latency. Large batches count too; if they are usual, raise the threshold.

      - alert: CoveyQueueFilling
        expr: covey_work_queued / covey_work_queue_limit > 0.75
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The queue of {{ $labels.instance }} is {{ $value | humanizePercentage }} full."
          description: Add replicas or cores, or have callers start jobs, which wait in the store.

      - alert: CoveyJobsWaiting
        # Every replica counts the same store's unfinished jobs.
        expr: max(covey_jobs_unfinished) - sum(covey_jobs_running) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} jobs have no owner."
          description: Jobs have been waiting for half an hour. Add replicas or cores.

      - alert: CoveyJobsFailing
        expr: sum(increase(covey_jobs_ended_total{outcome="failed"}[30m])) > 3
        labels: {severity: warning}
        annotations:
          summary: Several jobs have failed in half an hour.
          description: The log has each job's id and error.

      - alert: CoveyStoreFailing
        expr: sum by (operation) (rate(covey_store_seconds_count{outcome="error"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The store keeps failing to {{ $labels.operation }}."
          description: It is full, out of reach or rejects the server's keys. The log has the cause.

      - alert: CoveyQuotaNearlyFull
        expr: max(covey_store_fullest_namespace_bytes / covey_store_quota_bytes) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A namespace has used {{ $value | humanizePercentage }} of its quota."
          description: Delete models, data sets and jobs, give them a ttl, or raise COVEY_QUOTA.

      - alert: CoveyServingStaleModels
        expr: covey_model_staleness_seconds > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} serves cached models without seeing swaps or deletions."
          description: It cannot reach its store. The log has the cause.

      - alert: CoveyCertificateExpiring
        expr: covey_certificate_expiry_seconds < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.certificate }} certificate expires in {{ $value | humanizeDuration }}."
          description: Replace its file, which the server reloads. For short-lived certificates, lower the threshold.

      - alert: CoveyCredentialsInvalid
        expr: covey_credentials_reload_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} rejects its new {{ $labels.source }} files, and keeps the previous ones."
          description: The log has the cause. A revoked token still works, and a restart would fail.

      - alert: CoveyDriftDetected
        expr: sum(increase(covey_drift_checks_total{outcome="drifted"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A batch differs from its model's training table.
          description: The Predict response names the columns. Correct the data, or refit the model.
