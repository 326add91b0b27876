"""`MetadataStore` on Apache ZooKeeper."""
