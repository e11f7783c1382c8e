# Healthy, and a 7 mil fault of each kind at the drive end, at 0 hp: files 97, 105, 118 and 130.
experiment: cwru_drive_end_4
data:
  name: cwru
  select:
    usual: true
    sensor: drive_end
    location: [drive_end, null]
    size_mil: [7, null]
    load_hp: 0
  label: [fault]
