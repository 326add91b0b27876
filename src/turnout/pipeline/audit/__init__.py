"""Proves that two clusters, or a cluster and a saved fingerprint, hold the same messages in the same order."""
