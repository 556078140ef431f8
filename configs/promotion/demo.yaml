# A policy that the phantom demo can meet. default.yaml explains each line.
allow_phantoms: true
allow_uncommitted: true
min_scans: 2
min_nodules: 5
min_cpm: 0.5
min_sensitivity: 0.5
max_fp_per_scan: 5.0
max_cpm_drop: 0.0
max_plausible_cpm_drop: 0.15
confidence: 0.9
