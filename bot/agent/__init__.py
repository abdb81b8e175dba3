"""`Agent`: the engine as a library."""
