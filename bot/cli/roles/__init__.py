"""Roles files, as `steerbot run` takes them: ours, and those written for PraisonAI."""
