"""Lets Spark find `format("turnout")`: it imports each top-level module whose name starts with `pyspark_`."""

from turnout.pipeline.connector.data_source import TurnoutSource as DefaultSource

__all__ = ["DefaultSource"]
