"""Ledger storage in a folder: a journal per process, a file per ledger and a catalog."""
