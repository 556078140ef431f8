description: MSH-CNN section 4.3 on LUNA16's V1 candidates (table 3).
extends: luna16
sources:
  - {kind: luna16, candidates: candidates.csv}
split: {folds: 5, validation: 0.0, refit: false}
evaluation: {protocol: msh_cnn_v1, candidates: listed}
msh_cnn:
  epochs: 20  # not given
  steps_per_epoch: 4200  # table 2: 440,000 non-nodules and 100,000 copies of nodules
  nodule_share: 0.19
  learning_rate: 0.003
  weight_decay: 0.0001  # L2, of a strength that is not given
  optimizer: adam
  cosine_schedule: false
  hard_negatives: 0.0
  augment: false
  paper_augmentation: true
  network_def: {prefilter: false}
  scoring: {flip_averaging: false}
  views: {pitch: 1.0, native_voxels: true, nearest: true}
