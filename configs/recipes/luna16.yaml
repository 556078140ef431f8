description: Our recipe for all of LUNA16, trained on the V2 candidates, with full widths and five folds. It needs a GPU.
sources:
  - {kind: luna16, candidates: candidates_V2.csv}
split: {folds: 5, validation: 0.1}
msh_cnn:
  epochs: 40
  steps_per_epoch: 1000
  batch_size: 128
  optimizer: adamw  # fewer GPU kernels a step than muon
  learning_rate: 0.002
  nodule_share: 0.25
  val_negatives: 20000
  compile_on_gpu: true
  network_def: {width: 32, branch_widths: [64, 128, 128], hidden: 256, dropout: 0.5}
mfmpf:
  epochs: 30
  steps_per_epoch: 1000
  batch_size: 128
  optimizer: adamw  # fewer GPU kernels a step than muon
  nodule_share: 0.25
  learning_rate: 0.003
  slices_per_step: 2
  fusion_steps: 400
  val_negatives: 20000
  compile_on_gpu: true
