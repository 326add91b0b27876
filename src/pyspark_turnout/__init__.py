"""Lets Spark find `format("turnout")`: it imports each top-level module whose name starts with `pyspark_`."""
