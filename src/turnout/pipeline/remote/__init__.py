"""A cluster as a job sees it: through Pulsar's admin API and binary protocol, so Apache Pulsar serves as well."""
