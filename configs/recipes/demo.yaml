description: Small networks on phantoms, in a few minutes on two cores. The models are of no use on patients.
sources:
  - {kind: phantoms}
split: {test: 0.25, validation: 0.2, fusion: 0.25}
msh_cnn: {epochs: 6, steps_per_epoch: 25, batch_size: 16, val_negatives: 300}
mfmpf: {epochs: 6, steps_per_epoch: 25, batch_size: 16, fusion_steps: 8, val_interval: 3, val_negatives: 300}
