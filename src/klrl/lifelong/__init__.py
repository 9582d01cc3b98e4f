"""Lifelong learning: a stream of tasks that share a library of policies or of models."""
