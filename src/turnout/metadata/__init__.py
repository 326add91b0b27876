"""The metadata store: versioned records with compare-and-set, leases and watches."""
