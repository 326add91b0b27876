"""Turnout: a message broker for Apache Pulsar clients whose topics can be moved while in use.

The public Python API is `turnout.__version__` and `turnout.testing`. Every other module is private.
"""

__version__ = "0.2.0"
