"""What every platform shares: the adapter port, cards, pages and the rate budget."""
