"""Every decision, as a function of a transaction. A rule reads the state, emits events and does no I/O."""
