"""The web console: server-rendered pages over the same application code as the API."""
