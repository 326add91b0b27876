"""Copies topics, with their history and subscriptions, from any cluster that speaks Pulsar's protocol to another."""
