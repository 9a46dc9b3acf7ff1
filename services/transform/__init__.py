"""Runs the SQL stages, and publishes."""
