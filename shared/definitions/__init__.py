"""A pipeline's files, read into validated, frozen data."""
