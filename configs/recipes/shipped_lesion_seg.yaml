description: How the shipped lesion_seg weights were made, on one split by patient. They are the ones that were tested.
sources:
  - kind: lidc
    path: lidc
    unmarked: [{patient_id: LIDC-IDRI-0008, centre: [70, 40, -140], diameter_mm: 95}]
  - {kind: crops, path: crops, readings: {xml: ../lidc_xml.tar.xz, headers: ../luna16/mhd_headers.zip}}
  - {kind: crops, path: tumours}
# The seed puts the patient with a real mass in the test part.
split: {test: 0.2, validation: 0.14, seed: 1}
evaluation: {implanted_masses: 90}
card: {public_patients: true}
