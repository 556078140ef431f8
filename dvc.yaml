# PYTHONPATH=src makes a queued experiment or a second clone run its own code, not the installed copy.
vars:
  - run: PYTHONPATH=src python -m lungfusion stage
  - src: src/lungfusion
  - networks:
      msh_cnn: msh_cnn.py
      mfmpf: mfmpf

stages:
  configure:
    desc: Check params.yaml, and give each stage only the settings that it depends on.
    cmd: ${run} configure
    params:
      - params.yaml:
    deps:
      - configs/recipes
      - bundles/msh_cnn/configs/train.yaml
      - bundles/mfmpf/configs/train.yaml
      - ${src}/pipeline/settings.py
      - ${src}/datasets/settings.py
    outs:
      - outputs/settings

  prepare:
    cmd: ${run} prepare "${data}"
    deps:
      - ${data}
      - outputs/settings/prepare.json
      - ${src}/scans
      - ${src}/candidates
      - ${src}/datasets/case.py
      - ${src}/datasets/consensus.py
      - ${src}/datasets/crops.py
      - ${src}/datasets/labelled_scans.py
      - ${src}/datasets/labelling.py
      - ${src}/datasets/lidc.py
      - ${src}/datasets/lidc_xml.py
      - ${src}/datasets/luna16_series.csv
      - ${src}/datasets/phantom.py
      - ${src}/datasets/prepare.py
      - ${src}/tables.py
    outs:
      - outputs/store

  split:
    cmd: ${run} split
    deps:
      - outputs/store
      - outputs/settings/split.json
      - ${src}/datasets/splits.py
    outs:
      - outputs/split.json

  train:
    foreach: ${networks}
    do:
      cmd: ${run} train ${key}
      deps:
        - outputs/store
        - outputs/split.json
        - outputs/settings/${key}.json
        - bundles/${key}/configs/train.yaml
        - ${src}/networks/${item}
        - ${src}/networks/batch_norm.py
        - ${src}/networks/classifier.py
        - ${src}/networks/convolution.py
        - ${src}/networks/devices.py
        - ${src}/networks/weights.py
        - ${src}/datasets/splits.py
        - ${src}/datasets/store.py
        - ${src}/scans/insertion.py
        - ${src}/scans/sampler.py
        - ${src}/scans/scan.py
        - ${src}/scans/views.py
        - ${src}/training
        - ${src}/pipeline/train.py
      outs:
        - outputs/${key}/training

  evaluate:
    foreach: ${networks}
    do:
      cmd: ${run} evaluate ${key}
      deps:
        - outputs/store
        - outputs/split.json
        - outputs/${key}/training
        - outputs/settings/${key}.json
        - outputs/settings/evaluate.json
        - bundles/${key}/configs/train.yaml
        - bundles/${key}/configs/evaluate.yaml
        - ${src}/candidates/matching.py
        - ${src}/candidates/merging.py
        - ${src}/evaluation
        - ${src}/networks/${item}
        - ${src}/networks/looks.py
        - ${src}/training/scoring.py
        - ${src}/pipeline/evaluate.py
      outs:
        - outputs/${key}/evaluation
      metrics:
        - outputs/${key}/metrics.json

  package:
    foreach: ${networks}
    do:
      cmd: ${run} package ${key}
      deps:
        - outputs/${key}/training
        - outputs/${key}/evaluation
        - outputs/${key}/metrics.json
        - outputs/split.json
        - outputs/settings/${key}.json
        - outputs/settings/card.json
        - bundles/${key}/configs
        - bundles/${key}/docs/data_license.txt
        - ${src}/networks/${item}
        - ${src}/inference/manifest.py
        - ${src}/lifecycle/packaging.py
        - ${src}/lifecycle/model_card.py
        - ${src}/lifecycle/model_card.md.jinja
        - ${src}/pipeline/package.py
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
