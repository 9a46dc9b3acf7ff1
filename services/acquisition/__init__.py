"""Copies sources into the warehouse."""
