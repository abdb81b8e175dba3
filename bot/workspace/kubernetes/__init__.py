"""Workspaces in pods. This is the bot's side; `keeper` is what runs in each pod."""
