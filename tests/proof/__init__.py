"""Evidence for docs/guarantees.md. The tests are short forms; `python -m tests.proof` runs the long ones."""
