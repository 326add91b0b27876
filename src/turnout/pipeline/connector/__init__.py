"""`format("turnout")`: topics as DataFrames, to read and to write."""
