"""Replacing the storage cluster under live traffic (PIP-477)."""
