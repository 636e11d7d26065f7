# Alerts for services and learners. Scrape each one's metrics_port in a job named streamlabel.
groups:
  - name: streamlabel
    rules:
      # A standby answers while it waits. Its port is closed during a takeover, so if your state
      # file takes over a minute to restore, wait longer here.
      - alert: StreamlabelDown
        expr: up{job="streamlabel"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: It does not answer, so it has stopped or hangs.

      # With stale_after set, this covers a silent feed, and keeps quiet while the market is closed.
      - alert: StreamlabelUnhealthy
        expr: streamlabel_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: It is unhealthy. Its /health gives the cause.

      - alert: StreamlabelRestarting
        expr: changes(process_start_time_seconds{job="streamlabel"}[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: It keeps restarting. Read its log.

      # A busy service always has labels in flight, so only those older than two minutes count.
      - alert: StreamlabelLabelsStuck
        expr: streamlabel_unpublished > clamp_min(streamlabel_log_end - streamlabel_log_end offset 2m, 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The broker has not confirmed labels that are minutes old. They are safe in the log.

      - alert: StreamlabelSessionLost
        expr: increase(streamlabel_sessions_lost_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The broker forgot the session, so bars of plain publishers may be lost.

      - alert: StreamlabelHoles
        expr: increase(streamlabel_censored_total{reason="gap"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Bars are missing, and the windows across them were censored.

      # The wait is longer than the range, so one bad bar wakes nobody.
      - alert: StreamlabelInputRefused
        expr: increase(streamlabel_refused_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: It keeps refusing input. Its log gives the reasons.

      - alert: StreamlabelSymbolsWithoutLabels
        expr: streamlabel_unlabelled_symbols > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Symbols go without labels. Its /health names them, with the remedy.

  - name: streamlabel-learner
    rules:
      - alert: StreamlabelLearnerBehind
        expr: streamlabel_learner_catching_up == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The learner does not catch up, so its predictions come late.

      - alert: StreamlabelModelDrifting
        expr: streamlabel_learner_drift > 4
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The model has got worse by over four standard errors.

      - alert: StreamlabelModelWorseThanLuck
        expr: streamlabel_learner_verdict{span="rolling", verdict="worse than luck"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A baseline has lately beaten the model by more than luck explains.
