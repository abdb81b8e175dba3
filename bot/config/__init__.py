"""What the operator sets: `.env`, `steerbot.toml` and the secrets in them."""
