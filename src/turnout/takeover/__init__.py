"""Taking over the ZooKeeper and bookies of a stopped Apache Pulsar, in place."""
