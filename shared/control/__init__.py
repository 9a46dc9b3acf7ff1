"""The control store: the truth about pipelines, runs and users."""
