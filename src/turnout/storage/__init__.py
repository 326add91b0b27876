"""Ledger storage, and routing to it by address."""
