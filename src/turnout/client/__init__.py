"""Outbound HTTP calls."""
