from tests.support.regions import namespace, regions, shared_regions, topic

__all__ = ["namespace", "regions", "shared_regions", "topic"]
