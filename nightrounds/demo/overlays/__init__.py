"""What the demo adds to the clinic example. Each module has an `OVERLAY`."""
