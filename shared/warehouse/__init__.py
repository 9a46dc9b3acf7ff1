"""A pipeline's database: builds, releases and the views that readers use."""
