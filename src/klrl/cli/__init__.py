"""The `klrl` command: options in, one library call, a table out."""
