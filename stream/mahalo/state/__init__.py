"""Versioned snapshots, and where they are kept."""
