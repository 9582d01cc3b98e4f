"""Lifelong learning with a library of models."""
