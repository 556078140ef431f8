description: Fine-tune trained detectors on a team's own labelled scans, from about twenty. Minutes on a CPU.
sources:
  - {kind: points, extra_per_scan: 400}
# Validation patients decide whether the result replaces its parent, so they get a large share.
split: {test: 0.2, validation: 0.35}
train_outlines: false  # the parent's outliner is kept
# Without weight decay, since that pulls towards zero and so away from the parent.
msh_cnn: {initial_weights: msh_cnn, epochs: 6, learning_rate: 0.0003, weight_decay: 0.0}
mfmpf: {initial_weights: mfmpf, epochs: 6, learning_rate: 0.0003, weight_decay: 0.0}
