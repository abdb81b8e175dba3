"""Runs the rules of `bot.core` against the store, models, tools and platforms."""
