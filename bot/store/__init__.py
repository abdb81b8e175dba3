"""The journal in SQLite, and the locks that say who owns it."""
