"""What every platform shares: the adapter port, the outbox, cards, pages and rate limits."""
