"""Measures the real process against loopback platforms and a loopback model. See docs/performance.md."""
