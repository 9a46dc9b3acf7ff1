"""The command line: a client of the API, the launcher of services, and the demo."""
