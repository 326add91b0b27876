"""The official client, for a broker that no `turnout.testing` cluster has started."""

import pulsar

from turnout.testing.client_log import process_log_path


def connect(service_url, **options):
    """The first client of a process decides where all of them log, and other tests read that file."""
    return pulsar.Client(
        service_url, logger=pulsar.FileLogger(pulsar.LoggerLevel.Info, str(process_log_path())), **options
    )
