# PYTHONPATH=src makes a queued experiment or a second clone run its own code, not the installed copy.
vars:
  - run: PYTHONPATH=src python -m lungfusion stage
  - classifiers: [msh_cnn, mfmpf]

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
    outs:
      - outputs/settings
      - outputs/linked.json:
          cache: false  # so that DVC's run cache, which would not restore the links, passes over this stage

  hash_weights:
    desc: Hash each model's initial_weights, to which configure has linked, so that new contents retrain.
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
      - outputs/split.json

  train:
    foreach: ${classifiers}
    do:
      cmd: ${run} train ${item}
      deps:
        - outputs/store
        - outputs/split.json
        - outputs/settings/${item}/train.json
        - outputs/initial_weights/${item}.json
      outs:
        - outputs/${item}/training

  calibrate:
    foreach: ${classifiers}
    do:
      cmd: ${run} calibrate ${item}
      deps:
        - outputs/store
        - outputs/split.json
        - outputs/${item}/training
        - outputs/settings/${item}/calibrate.json
      outs:
        - outputs/${item}/detector

  evaluate:
    foreach: ${classifiers}
    do:
      cmd: ${run} evaluate ${item}
      deps:
        - outputs/store
        - outputs/split.json
        - outputs/${item}/detector
        - outputs/settings/${item}/evaluate.json
      outs:
        - outputs/${item}/evaluation
      metrics:
        - outputs/${item}/metrics.json

  package:
    foreach: ${classifiers}
    do:
      cmd: ${run} package ${item}
      deps:
        - outputs/split.json
        - outputs/${item}/detector
        - outputs/${item}/metrics.json
        - outputs/settings/${item}/package.json
        - bundles/${item}/configs
        - bundles/${item}/docs/data_license.txt
        - bundles/${item}/LICENSE
      outs:
        - outputs/${item}/package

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
