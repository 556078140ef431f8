# What a challenger must meet, on the frozen test patients, to become the champion.
allow_phantoms: false
allow_uncommitted: false  # source or configs that were not committed when it was trained
allow_unknown_patients: false  # fine-tuned from weights that do not say whom they saw
min_scans: 20
min_nodules: 20

min_cpm: 0.7
min_sensitivity: 0.7  # at the model's own threshold
max_fp_per_scan: 2.0  # likewise

# Against the champion: the measured drop in CPM, and the drop that a paired bootstrap cannot rule out.
max_cpm_drop: 0.0
max_plausible_cpm_drop: 0.03
confidence: 0.95

# Against the champion, each at its own threshold: on masses, and in each group by maker, kernel, thickness, size or type.
max_masses_lost: 0  # of those that the champion finds
max_group_sensitivity_drop: 0.1
min_group_lesions_lost: 2  # a drop of fewer lesions than this is put down to chance
max_group_fp_rise: 2.0  # false findings a scan
min_group_scans: 3  # for that rise to count
