"""What a seed does. Lanes run side by side, and each plays its deck of moves or faults, shuffled anew for each pass.

The seed fixes every lane's order, victims and durations. How the lanes interleave is up to the machine.
"""

import itertools
import random
import time
from functools import partial

from tests.chaos import faults, moves

REPLICATED, LOCAL = "shop/global", "shop/local"
ORDERS, PAYMENTS, CLICKS = f"{REPLICATED}/orders", f"{LOCAL}/payments", f"{LOCAL}/clicks"
LOGS = (ORDERS, f"{PAYMENTS}-partition-0", f"{PAYMENTS}-partition-1", CLICKS)


class Schedule:
    def __init__(self, world, seed, seconds):
        self._world, self._seed = world, seed
        self._ends_s = time.monotonic() + seconds
        self._us, self._eu, self._green = world.clusters
        self._storage_numbers = itertools.count(1)
        self.homes = {REPLICATED: self._us, LOCAL: self._us}
        """Where each of the namespaces of `us` is, or is going."""

    def lanes(self):
        """Each is a function that returns when the time is up and its deck has been played once."""
        storage = [self._replace_storage, self._switch_and_roll_back]
        decks = {
            "transfers": (3, [self._transfer]),
            "storage": (8, storage),
            REPLICATED: (10, [partial(self._migrate, REPLICATED, mode) for mode in ("carry", "drain")]),
            LOCAL: (10, [partial(self._migrate, LOCAL, mode) for mode in ("carry", "drain")]),
            "processes": (8, [faults.kill, faults.kill, partial(faults.pause, topics=LOGS), faults.power_cut]),
            "stores": (6, [faults.lose_replies, faults.fill_disk, faults.flip_bits, faults.kill_copy_jobs]),
            "links": (10, [faults.cut_link, faults.one_way_link]),
        }
        return [partial(self._play, name, *deck) for name, deck in decks.items()]

    def _play(self, name, longest_rest_s, deck):
        chance = random.Random(f"{self._seed} {name}")
        for number in itertools.count():
            for card in chance.sample(deck, len(deck)):
                self._world.sleep(max(0, min(chance.uniform(0, longest_rest_s), self._left_s() / len(deck))))
                if number and self._left_s() < 0:
                    return
                card(self._world, random.Random(chance.random()))

    def _left_s(self):
        return self._ends_s - time.monotonic()

    def _transfer(self, world, chance):
        topic = chance.choice(LOGS)
        moves.transfer(world, self.homes[topic.rpartition("/")[0]], topic)

    def _next_storage(self, chance):
        cluster = chance.choice([self._us, self._us, self._green, self._eu])
        return cluster, f"storage-{next(self._storage_numbers)}", chance.choice(["advanceIds", "remapIds"])

    def _replace_storage(self, world, chance):
        cluster, name, ids = self._next_storage(chance)
        old = moves.switch(world, cluster, name, ids)
        moves.evacuate(world, cluster, old)
        moves.clean_up(world, cluster, old)

    def _switch_and_roll_back(self, world, chance):
        cluster, name, ids = self._next_storage(chance)
        old = moves.begin_switch(world, cluster, name, ids)
        world.sleep(chance.uniform(0, 2))
        if chance.random() < 0.4:
            moves.evacuate(world, cluster, old)
        moves.roll_switch_back(world, cluster, old)

    def _migrate(self, namespace, mode, world, chance):
        course, rest_s = chance.choice(["finish", "finish", "cancel", "turn back"]), chance.uniform(0, 3)
        migration = moves.Migration(world, self._us, self._green, namespace, mode)
        self.homes[namespace] = self._green
        if course == "cancel":
            world.sleep(rest_s / 20)
            migration.cancel()
        if course != "turn back" or mode == "drain":
            migration.finish()
        world.sleep(rest_s)
        self.homes[namespace] = self._us
        migration.roll_back()
