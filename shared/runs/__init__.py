"""What a run is, as plain data and pure functions."""
