"""The papers' experiments, with their statistics and plots."""
