# The calibrate stage reads this, so a change here never retrains.
# In a package this is only a record: the settings are in models/manifest.json.
mass_threshold: 0.65  # the probability from which a mass is reported
