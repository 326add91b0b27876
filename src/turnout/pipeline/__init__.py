"""Spark jobs. The only package that imports PySpark; brokers start it as a process."""
