description: Small networks on phantoms, in a few minutes on two cores. The models are of no use on patients.
sources:
  - {kind: phantoms}
split: {test: 0.25, validation: 0.2, fusion: 0.25}
evaluation: {implanted_masses: 6}
msh_cnn: {epochs: 6, steps_per_epoch: 25, batch_size: 16, val_negatives: 300}
mfmpf: {epochs: 6, steps_per_epoch: 25, batch_size: 16, fusion_steps: 8, val_interval: 3, val_negatives: 300}
lesion_seg:
  epochs: 3
  steps_per_epoch: 70
  batch_size: 12
  chest_share: 0.33
  chest_voxels: 32
  mass_mm: [22, 70]
  learning_rate: 0.012
  val_interval: 3
  val_steps: 4
  network_def: {search_widths: [16, 32, 32], outline_widths: [16, 32, 32]}
