"""Identifies a plant from a record of its inputs and outputs."""
