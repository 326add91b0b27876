"""Wiring, start-up and signals."""
