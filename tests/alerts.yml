# For `promtool test rules`: each alert fires on its own trouble, and none on a healthy server.
rule_files: [../deploy/alerts.yml]
evaluation_interval: 5m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="lungfusion", instance="well"}', values: 1x60}
      - {series: 'up{job="lungfusion", instance="ill"}', values: 0x60}
      - {series: 'lungfusion_process_start_time_seconds{instance="well"}', values: 1x50 2x10}
      - {series: 'lungfusion_process_start_time_seconds{instance="ill"}', values: 1+1x60}
      - {series: 'lungfusion_images_total{result="refused", instance="well"}', values: 7x60}
      - {series: 'lungfusion_images_total{result="refused", instance="ill"}', values: 0x55 1x5}
      - {series: 'lungfusion_spool_bytes{instance="well"}', values: 10x60}
      - {series: 'lungfusion_spool_bytes{instance="ill"}', values: 90x60}
      - {series: 'lungfusion_spool_limit_bytes{instance="well"}', values: 100x60}
      - {series: 'lungfusion_spool_limit_bytes{instance="ill"}', values: 100x60}
      - {series: 'lungfusion_queue_age_seconds{queue="spool", instance="well"}', values: 30x60}
      - {series: 'lungfusion_queue_age_seconds{queue="spool", instance="ill"}', values: 0+60x60}
      - {series: 'lungfusion_queue_age_seconds{queue="outbox", instance="well"}', values: 1x60}
      - {series: 'lungfusion_queue_age_seconds{queue="outbox", instance="ill"}', values: 0+60x60}
      - {series: 'lungfusion_scans_total{via="dicom", status="read", instance="well"}', values: 0+1x60}
      - {series: 'lungfusion_scans_total{via="dicom", status="failed", instance="well"}', values: 0x30 4x30}
      - {series: 'lungfusion_scans_total{via="dicom", status="read", instance="ill"}', values: 0+1x60}
      - {series: 'lungfusion_scans_total{via="dicom", status="failed", instance="ill"}', values: 0x30 9x30}
      - {series: 'lungfusion_requests_total{route="/scans", status="400", instance="well"}', values: 0+1x60}
      - {series: 'lungfusion_failures_total{cause="damaged", instance="well"}', values: 0+1x60}
      - {series: 'lungfusion_failures_total{cause="memory", instance="ill"}', values: 0x55 1x5}
      - {series: 'lungfusion_model_stale{role="champion", instance="well"}', values: 0x57 1x3}
      - {series: 'lungfusion_model_stale{role="champion", instance="ill"}', values: 1x60}
    promql_expr_test:
      - expr: count by (instance) (count by (alertname, instance) (ALERTS{alertstate="firing"}))
        eval_time: 1h
        exp_samples: [{labels: '{instance="ill"}', value: 9}]
  - interval: 1h
    input_series:
      - {series: 'lungfusion_findings_per_scan_count{instance="well"}', values: 0+5x72}
      - {series: 'lungfusion_findings_per_scan_sum{instance="well"}', values: 0+10x48 492+12x23}
      - {series: 'lungfusion_findings_per_scan_count{instance="ill"}', values: 0+5x72}
      - {series: 'lungfusion_findings_per_scan_sum{instance="ill"}', values: 0+10x48 480x23}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 3d
        exp_samples: [{labels: '{alertname="LungfusionFindingsMoved", instance="ill"}', value: 1}]
