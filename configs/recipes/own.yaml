description: A team's own scans beside their labels, with the shipped widths.
sources:
  - {kind: points, extra_per_scan: 400}
# With masks of ten patients or more. The shipped weights know real tumours, which a team's few masks could not teach.
lesion_seg: {initial_weights: bundles/lesion_seg/models/model.pt, epochs: 2, learning_rate: 0.0005}
