"""Runs the OMOP stage: every step compiles to set-based SQL, and no row passes through Python."""
