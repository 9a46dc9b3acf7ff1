"""What each table reads and what reads it, down to columns."""
