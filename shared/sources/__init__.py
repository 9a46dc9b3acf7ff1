"""Databases and folders, as tables that can be described and copied."""
