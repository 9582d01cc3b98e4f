"""Decides what may run a plant: its baseline, a candidate on trial, or a policy that has won."""
