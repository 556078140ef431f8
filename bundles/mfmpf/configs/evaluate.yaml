# An overlay on train.yaml that scores one part of a split:
#   python -m monai.bundle run --bundle_root bundles/mfmpf \
#     --config_file "['bundles/mfmpf/configs/train.yaml','bundles/mfmpf/configs/evaluate.yaml']"

part: test
weights: "$@bundle_root + '/models/model.pt'"

network::path: "@weights"
validate::patients::part: "@part"
validate::dataset::max_negatives: null
validate::inferer: {_target_: lungfusion.evaluation.part.AllDecisions, looks: "@looks"}
validate::key_metric: null
validate::evaluator::network: "@network"
session:
  _target_: lungfusion.evaluation.part.ScoringSession
  evaluator: "@validate::evaluator"
  output_dir: "@output_dir"
