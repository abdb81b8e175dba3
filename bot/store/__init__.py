"""The `Journal` protocol, its SQLite form, and a thread that is kept in it."""
