"""Keeps the files of threads and projects on the shelf, so that they outlast any pod and any bot's disk.

A pod has a `Cargo`, and the bot a `Depot` with a `Desk` for each pod. A folder is stored as parts, which never change:
bundles of file contents, and a listing. A head names the parts of one save, and is the last thing to be written.
"""
