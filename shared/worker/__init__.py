"""The runtime that every service shares."""
