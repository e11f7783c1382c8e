# Healthy, and a 14 mil fault of each kind at the drive end, at all four loads.
extends: cwru
experiment: spectrum_twodpca
data:
  select: {size_mil: [14, null], load_hp: [0, 1, 2, 3]}
