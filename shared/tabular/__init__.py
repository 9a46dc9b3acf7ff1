"""The one reader of users' tabular files."""
