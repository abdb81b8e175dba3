"""The `steerbot` command."""
