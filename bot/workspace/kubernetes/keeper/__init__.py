"""A pod's trusted container. It holds the thread's files, and starts commands in the containers beside it."""
