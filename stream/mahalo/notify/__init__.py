"""Incidents in; messages to receivers out."""
