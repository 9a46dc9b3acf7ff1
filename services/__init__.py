"""The services. Each has a `service` module with an async `serve`, and imports only `shared`."""
