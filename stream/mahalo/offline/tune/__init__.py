"""`mahalo tune`: settings chosen on history."""
