"""Sequential Monte Carlo over kernels."""
