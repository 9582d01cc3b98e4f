"""The skill library, and lifelong policy gradient on it."""
