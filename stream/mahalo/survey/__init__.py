"""What a sample of the input is like: how its records are laid out, and what a config makes of them.

`init` proposes a config from this, and `check` and `run` hold theirs against it.
"""

PROBLEMS = ("narrow", "mixed", "spread", "rejects")
"""The ways in which a config can give wrong results. docs/input.md describes them."""
