"""Platform adapters: they parse, render and transport, and decide nothing."""
