"""The journal in PostgreSQL, which several processes on several machines can share."""
