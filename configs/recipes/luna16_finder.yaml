description: Our recipe on LUNA16, trained on the finder's candidates, which are those that `predict` will give it.
extends: luna16
sources:
  - {kind: luna16, extra_per_scan: 400}
