"""State that all brokers share: tenants, policies, ownership, the leader and the storage registry."""
