"""The main job on real bookies: from one cluster of them to another, and from files."""

import pytest

from tests.moves.switch.test_under_traffic import replace_storage
from tests.support.switching import SMALL_LEDGERS
from turnout.testing import standalone

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(500)]
# Spark would otherwise yield to everything else on a busy machine.
SETTINGS = SMALL_LEDGERS | {"bookieClusterSwitch.copyNiceness": 0}


class Site:
    """`default` is the storage that is left, and `ssd` the one that takes over."""

    def __init__(self, old_uri, destroy_old, new_uri):
        self._uris = {"default": old_uri, "ssd": new_uri}
        self._destroy_old = destroy_old

    def uri(self, name):
        return self._uris[name]

    def destroy(self, _):
        self._destroy_old()


@pytest.mark.soak
def test_one_bookie_cluster_is_replaced_by_another_and_stopped_for_good(bookkeeper_settings, bookies, other_bookies):
    settings = bookkeeper_settings | SETTINGS | {"bookkeeperMetadataServiceUri": other_bookies.uri}
    with standalone(settings=settings) as cluster:
        replace_storage(cluster, Site(other_bookies.uri, other_bookies.kill, bookies.uri), advanceIds=True)
        assert "Traceback" not in cluster.brokers[0].log()


@pytest.mark.soak
def test_a_standalone_grows_from_files_onto_bookies(folders, bookies):
    with standalone(settings=folders.settings | SETTINGS) as cluster:
        site = Site(folders.uri("default"), lambda: folders.destroy("default"), bookies.uri)
        replace_storage(cluster, site, advanceIds=True)
        assert "Traceback" not in cluster.brokers[0].log()
