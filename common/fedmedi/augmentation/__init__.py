"""TabDDPM: synthetic table rows for the rarer classes, and the gate that they must pass."""
