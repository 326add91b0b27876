"""Holds a handover from or to Apache Pulsar at a chosen step. It shares its files with `metadata_breakpoints.py`."""

import asyncio
import json
from pathlib import Path

TAKING = ("chosen", "unloading", "unloaded", "claimed", "owned")
GIVING = ("sealed", "released", "freed")


def install(folder):
    from turnout.takeover.join import handover
    from turnout.takeover.join.claims import Claims

    folder = Path(folder)

    async def hold_at(step):
        try:
            if json.loads((folder / "set").read_text())["path"] != step:
                return
            (folder / "set").rename(folder / "hit")
        except FileNotFoundError:
            return
        # "unloading" only reports that Pulsar is being asked, so that a kill falls into Pulsar's own steps.
        while step != "unloading" and (folder / "hit").exists():
            await asyncio.sleep(0.01)

    def between(owner, name, before, after):
        original = getattr(owner, name)

        async def held(*arguments, **options):
            await hold_at(before)
            result = await original(*arguments, **options)
            await hold_at(after)
            return result

        setattr(owner, name, held)

    between(handover.BundleHandover, "_unload", "chosen", "unloaded")
    between(handover, "call_admin", "unloading", None)
    between(handover.BundleHandover, "_claim", None, "claimed")
    between(handover.BundleHandover, "_take", None, "owned")
    between(Claims, "take", "sealed", "released")
    between(Claims, "locate", "freed", None)
