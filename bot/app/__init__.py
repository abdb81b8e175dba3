"""Builds the engine from the configuration, and hosts it."""
