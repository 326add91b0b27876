"""The moves, as an operator makes them whose calls may fail or go unanswered. Each returns when it is at rest."""

import shutil
from contextlib import suppress

from turnout.client.admin import AdminError
from turnout.net.urls import local_url
from turnout.testing.operations import owners_of
from turnout.testing.operations import transfer as ask_for_transfer

STORAGE = "/bookie-clusters"
_STORAGE_AT_REST = ("IDLE", "ROLLBACK_WINDOW", "DONE", "DONE_WITH_FAILURES")
_MIGRATION_AT_REST = ("DONE", "CANCELLED", "ROLLED_BACK")


def transfer(world, cluster, topic):
    def has_moved():
        ask_for_transfer(cluster, topic, to)
        return True

    to = world.until("a destination", lambda: [b for b in cluster.brokers if b not in owners_of(cluster, topic)])[0]
    world.until(f"a transfer of {topic} in {cluster.name}", has_moved)
    world.note(f"MOVED transfer: {topic} in {cluster.name}")


def storage_at_rest(cluster):
    """The status, if no run is under way. Ledgers that failed are tried again, as the runbook says."""
    status = cluster.admin.get(f"{STORAGE}/status")
    if status["phase"] not in _STORAGE_AT_REST:
        return None
    if status["failedLedgers"]:
        cluster.admin.post(f"{STORAGE}/retry")
        return None
    return status


def settle_storage(world, cluster):
    return world.until(f"{cluster.name}'s storage to come to rest", lambda: storage_at_rest(cluster))


def begin_switch(world, cluster, name, ids):
    """`ids` is `advanceIds` or `remapIds`. Returns the storage cluster that was left."""

    def is_active():
        if name not in [each["name"] for each in cluster.admin.get(STORAGE)]:
            uri = local_url(cluster.data_dir / name, "file")
            cluster.admin.post(f"{STORAGE}/{name}", {"metadataServiceUri": uri, "status": "STANDBY"})
        if _active(cluster) != name and storage_at_rest(cluster):
            cluster.admin.post(f"{STORAGE}/switch", {"target": name, ids: True})
        return _active(cluster) == name

    left = world.until("the active storage", lambda: _active(cluster))
    world.note(f"{cluster.name} switches from {left} to {name} with {ids}")
    world.until(f"{cluster.name} to switch to {name}", is_active)
    return left


def switch(world, cluster, name, ids):
    left = begin_switch(world, cluster, name, ids)
    settle_storage(world, cluster)
    world.note(f"MOVED switch: {cluster.name} is on {name}")
    return left


def roll_switch_back(world, cluster, to):
    def is_active():
        if _active(cluster) != to:
            cluster.admin.post(f"{STORAGE}/rollback")
        return _active(cluster) == to

    world.note(f"{cluster.name} rolls its switch back")
    world.until(f"{cluster.name} to roll back to {to}", is_active)
    settle_storage(world, cluster)
    world.note(f"MOVED switch rollback: {cluster.name} is on {to}")


def evacuate(world, cluster, source):
    def has_begun():
        status = cluster.admin.get(f"{STORAGE}/status")
        if (status["operation"], status["source"]) == ("evacuation", source):
            return True
        return storage_at_rest(cluster) and cluster.admin.post(f"{STORAGE}/evacuate", {"source": source})

    world.note(f"{cluster.name} evacuates {source}")
    world.until(f"{cluster.name} to evacuate {source}", has_begun)
    settle_storage(world, cluster)
    world.note(f"MOVED evacuation: {source} of {cluster.name}")


def clean_up(world, cluster, old):
    """Destroys the old storage if the cluster lets go of it, which it must not do while anything is needed there."""

    def is_done():
        status = storage_at_rest(cluster)
        if status and status["phase"] != "DONE":
            status = cluster.admin.post(f"{STORAGE}/cleanup", {"force": True})
        return status and status["phase"] == "DONE"

    def is_released():
        try:
            cluster.admin.delete(f"{STORAGE}/{old}")
        except AdminError as error:
            if error.http_status == 409:
                return error.reason
            if error.http_status != 404:
                raise
        return True

    world.until(f"{cluster.name}'s cleanup", is_done)
    if (answer := world.until(f"{cluster.name} to unregister {old}", is_released)) is True:
        shutil.rmtree(cluster.data_dir / ("ledgers" if old == "default" else old), ignore_errors=True)
    world.note(f"MOVED cleanup: {old} of {cluster.name} " + ("is destroyed" if answer is True else f"stays: {answer}"))
    return answer is True


class Migration:
    def __init__(self, world, blue, green, scope, mode):
        """Starts it. Blue reaches green over their link, so that cuts hit the migration too."""
        self._world, self._blue, self._green = world, blue, green
        self._what = f"{mode} of {scope}"
        self._mode = mode
        request = {"targetAdminUrl": blue.links[green.name].admin_url, "mode": mode, "scope": scope}

        def listed():
            return {each["id"] for each in blue.admin.get("/migrations") if each["scope"] == scope}

        def begun():
            return next(iter(listed() - earlier), None) or blue.admin.post("/migrations", request)["id"]

        (earlier,) = world.until("the list of migrations", lambda: [listed()])
        self.id = world.until(f"the {self._what} to start", begun)
        world.note(f"{self._what} has begun as {self.id}")

    def finish(self):
        phase = self.reach(*_MIGRATION_AT_REST)
        self._world.note(f"MOVED {self._mode}: {self.id} is {phase}")

    def cancel(self):
        with suppress(AdminError):  # It may be too late for that.
            self._blue.admin.post(f"/migrations/{self.id}/cancel")
            self._world.note(f"{self.id} is being cancelled")

    def roll_back(self):
        def has_turned():
            if self._status()["phase"] not in ("ROLLBACK", "ROLLED_BACK"):
                self._blue.admin.post(f"/migrations/{self.id}/rollback")
            return True

        self._world.until(f"the rollback of {self.id} to start", has_turned)
        self._world.note(f"{self.id} is being rolled back")
        self.reach("ROLLED_BACK")
        self._world.note(f"MOVED {self._mode} rollback: {self.id}")

    def reach(self, *phases):
        seen = [None]

        def reached():
            seen[0] = status = self._status()
            if "retry" in str(status):
                for cluster in (self._green, self._blue):
                    storage_at_rest(cluster)
            return status["phase"] in phases and status["phase"]

        try:
            return self._world.until(f"the {self._what} to reach {' or '.join(phases)}", reached)
        except TimeoutError as error:
            raise TimeoutError(f"{error}; status: {seen[0]}") from None

    def _status(self):
        return self._blue.admin.get(f"/migrations/{self.id}")


def _active(cluster):
    return cluster.admin.get(f"{STORAGE}/status")["activeCluster"]
