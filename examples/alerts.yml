# Prometheus rules for `memwhy run --metrics` and `memwhy attach --metrics`.
groups:
  - name: memwhy
    rules:
      - alert: MemwhyProblem
        expr: memwhy_finding_bytes{severity="problem"} > 0
        # Data that is still being loaded looks like a leak for a while.
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cause }}: {{ $value | humanize1024 }}B on {{ $labels.device }} of {{ $labels.instance }}"
          description: "`memwhy report` on the job's recording names the holder, the line and the fix."
      - alert: MemwhyRunningOut
        expr: memwhy_time_to_limit_seconds < 1800
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.device }} of {{ $labels.instance }} will be full in {{ $value | humanizeDuration }}"
