"""A real two-node Kubernetes for tests, in namespaces of its own. `python -m tests.real.cluster --help` runs it."""
