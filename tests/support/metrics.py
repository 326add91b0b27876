"""Reads a cluster's `/metrics`."""

from prometheus_client.parser import text_string_to_metric_families


def metric(cluster, name, **labels):
    """The values of the samples that have this name and these labels."""
    families = text_string_to_metric_families(cluster.admin.exchange("GET", "/metrics")[1].decode())
    samples = (sample for family in families for sample in family.samples)
    return [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]
