# How the trained network scores a scan. The calibrate stage reads this, so a change here never retrains.
# In a package this is only a record: the detector's settings are in models/manifest.json.
candidates_per_scan: 400  # the finder's best
prefilter: true  # turned off by itself if it would cost a nodule
prefilter_threshold: -2.5  # a logit; below it, the prefilter's rough score stands
prefilter_flips: true  # the rough score is the highest over four flips
flip_averaging: true
flip_threshold: -1.0  # a logit; above it, the score is the mean over four flips
