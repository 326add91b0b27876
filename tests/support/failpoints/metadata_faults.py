"""Names and logs each write to metadata or to a storage catalog. It can lose the reply, or die at the write.

A fault lasts while its file is in the broker's folder. An `order` in the cluster's folder, a pattern, is met once.
"""

import logging
import os
import random
import re
import signal
import sys
import time
from contextlib import suppress

from turnout.metadata.sqlite.store import SqliteMetadataStore
from turnout.metadata.store import Check, OutcomeUnknown

log = logging.getLogger("chaos")

_STATE = re.compile(rb'"(?:phase|state|stay|stage)":"(\w+)"|"(isSettled|isAccepted)":true|"(digest)":"')
_OWN_CODE = re.compile(
    r"/turnout/(?!metadata/|runtime/|storage/files/catalog|storage/circuit_breaker|log/fenced_record)"
)
_CALLERS_IN_A_NAME = 2


def name_of(operations, frame):
    """The code that writes, the kind of record and the state that it is given: the same in every run."""
    callers = []
    while frame and len(callers) < _CALLERS_IN_A_NAME:
        if _OWN_CODE.search(frame.f_code.co_filename.rpartition("/src")[2]):
            callers.insert(0, frame.f_code.co_qualname.replace(".<locals>", ""))
        frame = frame.f_back
    first = next((each for each in operations if not isinstance(each, Check)), operations[0])
    kind = re.match(r"(/turnout/whereabouts|/turnout|/admin/bookie-clusters|/admin)?/[^/]+", first.path)[0]
    states = dict.fromkeys(b"".join(found).decode() for found in _STATE.findall(getattr(first, "value", b"")))
    return " ".join([f"{' > '.join(callers)}: {type(first).__name__.lower()}", kind, *states])


def install(folder):
    commit, read, order = SqliteMetadataStore.commit, SqliteMetadataStore._read, folder.parent / "order"

    def is_due(moment):
        with suppress(FileNotFoundError):
            if re.fullmatch(order.read_text(), moment):
                order.unlink()
                return True
        return False

    def die_if_due(moment):
        if is_due(moment):
            log.info("%s", moment)
            os.kill(os.getpid(), signal.SIGKILL)

    async def faulty_commit(store, *operations):
        if not operations:
            return await commit(store)
        name, luck = name_of(operations, sys._getframe(1)), random.random() if (folder / "lossy").exists() else 1
        if luck < 0.1:
            log.info("lost a request: %s", name)
            raise OutcomeUnknown("the request was lost")
        die_if_due(f"dies before {name}")
        versions = await commit(store, *operations)
        log.info("wrote %s | %s", name, " ".join(each.path for each in operations if not isinstance(each, Check)))
        die_if_due(f"dies after {name}")
        if luck < 0.3 or is_due(f"hears no reply to {name}"):
            log.info("lost the reply: %s", name)
            raise OutcomeUnknown("the reply was lost")
        return versions

    def slow_read(store, reads):
        while (folder / "deaf").exists() and store._lease:
            time.sleep(0.02)
        return read(store, reads)

    SqliteMetadataStore.commit, SqliteMetadataStore._read = faulty_commit, slow_read
