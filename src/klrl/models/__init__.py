"""Logs, and the model of a plant that is learned from real steps."""
