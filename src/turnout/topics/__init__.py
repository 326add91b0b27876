"""Producers, subscriptions, dispatch and deduplication."""
