"""Rebuilds a watched subsample, compares it with its baseline, and finds the cause of each difference."""
