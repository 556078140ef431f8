# To train on real data, change these two lines: for example to `recipe: lidc` and `data: /data/LIDC-IDRI`.
# A recipe, from configs/recipes, sets the kind of data, the networks' width and the training budget together.
recipe: shipped
data: data

# Anything below overrides the recipe; null leaves its value. Under a model, any key of its train.yaml will do,
# and under its `scoring`, any key of its scoring.yaml.
split:
  folds: null
  seed: null
msh_cnn:
  epochs: null
  batch_size: null
  learning_rate: null
  seed: null
  network_def:
    width: null
mfmpf:
  epochs: null
  batch_size: null
  learning_rate: null
  seed: null
