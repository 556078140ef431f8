# Prometheus alert rules. They expect the servers to be scraped as the job `lungfusion`, as in prometheus.yml.
groups:
  - name: lungfusion
    rules:
      - alert: LungfusionDown
        expr: up{job="lungfusion"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Restart it with the same --state, and it loses nothing."
      - alert: LungfusionRestarting
        expr: changes(lungfusion_process_start_time_seconds[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. It may lack memory."
      - alert: LungfusionRefusingImages
        expr: increase(lungfusion_images_total{result="refused"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses images. Check its spool and its disk."
      - alert: LungfusionSpoolFilling
        expr: lungfusion_spool_bytes / lungfusion_spool_limit_bytes > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The spool of {{ $labels.instance }} is over 80% full."
      - alert: LungfusionFallingBehind
        expr: lungfusion_queue_age_seconds{queue="spool"} > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A series has waited over 15 minutes on {{ $labels.instance }}. Add a copy of the server."
      - alert: LungfusionResultsUndelivered
        expr: lungfusion_queue_age_seconds{queue="outbox"} > 600
        labels: {severity: critical}
        annotations:
          summary: "The PACS has not taken a result of {{ $labels.instance }} for 10 minutes. The log says why."
      - alert: LungfusionScansFailing
        expr: |
          sum without (via, status) (increase(lungfusion_scans_total{status="failed"}[1h])) > 2
          and
          sum without (via, status) (increase(lungfusion_scans_total{status="failed"}[1h]))
            > 0.1 * sum without (via, status) (increase(lungfusion_scans_total{status!="skipped"}[1h]))
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the scans on {{ $labels.instance }} cannot be read. The audit log says why."
      - alert: LungfusionServerErrors
        expr: |
          increase(lungfusion_requests_total{route=~"/scans|/invocations", status=~"5.."}[10m]) > 0
          or
          increase(lungfusion_failures_total{cause=~"internal|memory|disk|crash"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} fails through no fault of the scans. See its log."
      - alert: LungfusionModelStale
        expr: lungfusion_model_stale == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot follow its alias, and keeps its old {{ $labels.role }}."
      - alert: LungfusionFindingsMoved
        # The mean over a day is under half, or over twice, that of the week before.
        expr: |
          abs(log2(
            (increase(lungfusion_findings_per_scan_sum[1d]) / increase(lungfusion_findings_per_scan_count[1d]))
            /
            (increase(lungfusion_findings_per_scan_sum[7d] offset 1d)
              / increase(lungfusion_findings_per_scan_count[7d] offset 1d))
          )) > 1
          and increase(lungfusion_findings_per_scan_count[1d]) >= 50
          and increase(lungfusion_findings_per_scan_count[7d] offset 1d) >= 50
        labels: {severity: warning}
        annotations:
          summary: "Findings per scan on {{ $labels.instance }} have halved or doubled. Run lungfusion drift."
