"""GP-SARSA: a Gaussian process over action values, updated at each step."""
