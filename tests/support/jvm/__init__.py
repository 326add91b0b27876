"""Apache ZooKeeper, BookKeeper and Pulsar as real processes on loopback, for tests and benchmarks."""
