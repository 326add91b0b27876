"""Geo-replication: replicators, the marks of what they brought, and replicated subscriptions."""
