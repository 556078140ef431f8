description: MFMPF section 4.2, on LIDC readers' own marks. Balanced, 70/30, one reader or more.
sources:
  - {kind: lidc, candidates: marks, min_readers: 1, balanced: true, skip_unreadable: true}
split: {test: 0.3, validation: 0.0, fusion: 0.3}
evaluation: {protocol: mfmpf, fp_per_scan: null, candidates: listed}
train_outlines: false
mfmpf:
  epochs: 20  # not given, nor are the batch size and the learning rate
  steps_per_epoch: 15
  optimizer: adam
  learning_rate: 0.001
  weight_decay: 0.0
  nodule_share: 0.5
  slices_per_step: 6
  cosine_schedule: false
  hard_negatives: 0.0
  augment: false
  network_def: {batch_norm: false}
  scoring: {prefilter: false, flip_averaging: false}
