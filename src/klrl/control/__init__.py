"""Policies: what acts, how it is scored, and how it is exported."""
