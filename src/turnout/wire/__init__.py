"""Connections that speak Pulsar's binary protocol."""
