"""Runs custom alerts, and mails failures."""
