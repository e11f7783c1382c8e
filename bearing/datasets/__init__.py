"""Data sources (CWRU, public sets, simulated sets and users' files), each as a list of `RecordingEntry`."""
