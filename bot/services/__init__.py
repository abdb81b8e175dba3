"""HTTP APIs and git hosts whose credentials the agent uses and never holds."""
