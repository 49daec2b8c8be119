"""Alarms in; opened, updated and resolved incidents out."""
