# An overlay on train.yaml that scores one part of a split:
#   python -m monai.bundle run --bundle_root . --config_file "['configs/train.yaml','configs/evaluate.yaml']"

part: test
weights: "$@bundle_root + '/models/model.pt'"

network::path: "@weights"
validate::patients::part: "@part"
run:
  - _target_: lungfusion.evaluation.score_part
    bundle: "@bundle_root"
    network: "@network"
    views: "@views"
    scoring: "$monai.bundle.ConfigParser.load_config_file(@bundle_root + '/configs/scoring.yaml')"
    patients: "@validate::patients"
    output_dir: "@output_dir"
