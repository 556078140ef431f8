description: The recipe for the shipped classifiers, from a few whole LIDC-IDRI scans and many nodule crops.
sources:
  - kind: lidc
    path: lidc
    extra_per_scan: 1100
    unmarked: [{patient_id: LIDC-IDRI-0008, centre: [70, 40, -140], diameter_mm: 95}]
  - {kind: crops, path: crops, readings: {xml: ../lidc_xml.tar.xz, headers: ../luna16/mhd_headers.zip}}
  - {kind: crops, path: tumours}
# Whole scans are too few to spare any for choosing a checkpoint, so the last one is kept.
split: {folds: 3, validation: 0.0, fusion: 0.2}
train_outlines: false  # shipped_lesion_seg makes those weights
card:
  public_patients: true
  notes: >-
    These weights saw a small part of LIDC-IDRI: ten whole scans, all from GE scanners, and crops around
    nodules of other patients. Tumours of NSCLC Radiogenomics were inserted as further nodules. The mass of
    LIDC-IDRI-0008, which the readers did not mark, counts neither for nor against a model.
    LUNA16 is drawn from LIDC-IDRI, so any LUNA16 score of these weights would be
    contaminated. To train on all of it, run `lungfusion download luna16`, set `recipe: luna16_finder` and `data:` in
    params.yaml, and run `dvc repro`. The figures are somewhat optimistic: the training settings, the lung mask, the
    finder's ranking, the merging of marks, the flip averaging and the prefilter's threshold were chosen with these
    patients in view. With so few scans, two or three false positives decide the sensitivity at the lowest rates.
