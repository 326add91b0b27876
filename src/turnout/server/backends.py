"""The backends of a real broker."""

from turnout.client.http import AiohttpTransport
from turnout.client.pool import connect_socket
from turnout.cluster.backend_interface import Backends
from turnout.metadata.backends import open_metadata
from turnout.moves.switch.copy_runner import SparkCopyRunner
from turnout.storage.backends import open_storage


def real_backends() -> Backends:
    return Backends(open_metadata, open_storage, connect_socket, AiohttpTransport(), SparkCopyRunner())
