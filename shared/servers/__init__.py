"""Private servers on this machine, for the local stack and the tests."""
