"""Frozen subsamples, their baselines, and what was found by comparing with those."""
