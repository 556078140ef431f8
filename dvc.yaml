# PYTHONPATH=src makes a queued experiment or a second clone run its own code, not the installed copy.
vars:
  - run: PYTHONPATH=src python -m lungfusion stage
  # Each bundle, and where the outliner that it is saved with comes from. lesion_seg falls back on the shipped weights.
  - outliners:
      lesion_seg: bundles/lesion_seg/models
      msh_cnn: outputs/lesion_seg/detector
      mfmpf: outputs/lesion_seg/detector

stages:
  configure:
    desc: >-
      Check params.yaml. For each later stage, write one file with its settings and with hashes of the code that it
      imports. A stage reruns when its file changes.
    cmd: ${run} configure
    params:
      - params.yaml:
    deps:
      - src
      - configs/recipes
      - bundles/msh_cnn/configs
      - bundles/mfmpf/configs
      - bundles/lesion_seg/configs
    outs:
      - outputs/settings
      - outputs/linked.json:
          cache: false  # so that DVC's run cache, which would not restore the links, passes over this stage

  hash_weights:
    desc: Copy and hash each model's initial_weights, to which configure has linked, so that new contents retrain.
    cmd: ${run} hash-weights
    deps:
      - configs/initial_weights
      - outputs/linked.json
    outs:
      - outputs/initial_weights

  prepare:
    cmd: ${run} prepare "${data}"
    deps:
      - ${data}
      - outputs/settings/prepare.json
    outs:
      - outputs/store

  split:
    cmd: ${run} split
    deps:
      - outputs/store
      - outputs/settings/split.json
    outs:
      - outputs/split.json:
          persist: true  # so that patients who are in it keep their places

  train:
    foreach: ${outliners}
    do:
      cmd: ${run} train ${key}
      deps:
        - outputs/store
        - outputs/split.json
        - outputs/settings/${key}/train.json
        - outputs/initial_weights/${key}.json
      outs:
        - outputs/${key}/training

  calibrate:
    foreach: ${outliners}
    do:
      cmd: ${run} calibrate ${key}
      deps:
        - outputs/store
        - outputs/split.json
        - outputs/${key}/training
        - ${item}
        - outputs/initial_weights/${key}.json
        - outputs/settings/${key}/calibrate.json
      outs:
        - outputs/${key}/detector

  evaluate:
    foreach: ${outliners}
    do:
      cmd: ${run} evaluate ${key}
      deps:
        - outputs/store
        - outputs/split.json
        - outputs/${key}/training
        - outputs/${key}/detector
        - outputs/settings/${key}/evaluate.json
      outs:
        - outputs/${key}/evaluation
      metrics:
        - outputs/${key}/metrics.json

  package:
    foreach: ${outliners}
    do:
      cmd: ${run} package ${key}
      deps:
        - outputs/split.json
        - outputs/${key}/training
        - outputs/${key}/detector
        - outputs/${key}/metrics.json
        - outputs/initial_weights/${key}.json
        - outputs/settings/${key}/package.json
        - bundles/${key}/configs
        - bundles/${key}/docs/data_license.txt
        - bundles/${key}/LICENSE
      outs:
        - outputs/${key}/package

plots:
  - FROC:
      x: fp_per_scan
      y:
        outputs/msh_cnn/evaluation/froc_band.csv: sensitivity
        outputs/mfmpf/evaluation/froc_band.csv: sensitivity
      x_label: False positives a scan
      y_label: Sensitivity
  - ROC:
      x: false_positive_rate
      y:
        outputs/msh_cnn/evaluation/roc.csv: sensitivity
        outputs/mfmpf/evaluation/roc.csv: sensitivity
  - Training loss:
      x: epoch
      y:
        outputs/msh_cnn/training/loss.csv: loss
        outputs/mfmpf/training/loss.csv: loss
  - outputs/msh_cnn/evaluation/froc.png
  - outputs/msh_cnn/evaluation/misses.png
  - outputs/mfmpf/evaluation/froc.png
  - outputs/mfmpf/evaluation/misses.png
  - outputs/mfmpf/evaluation/levels.png
  - outputs/lesion_seg/evaluation/outlines_0.png
