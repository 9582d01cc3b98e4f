"""GPMPC: model predictive control of a plant that it identifies itself."""
