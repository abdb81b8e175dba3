"""What an agent can do, and the effect of doing it."""
