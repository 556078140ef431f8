# The demo's raw data: seeded synthetic chests.
patients: 24
seed: 0
masses: 0.5  # the share of them that has one
