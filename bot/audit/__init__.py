"""Reads what runs did from the journal: as lines, as a page, or as the request of one step. It changes nothing."""
