"""Runs that start without a mention: schedules, alert bots, webhooks, and events on a pull request."""
