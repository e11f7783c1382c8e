"""Settings: their types, their presets in `conf/`, and how a command line becomes a checked config."""
