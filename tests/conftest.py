import signal

import uvloop

from tests.support.jvm import spark_classes

# A shell starts a background job with SIGINT ignored. Children would inherit that, and never answer a test's Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)
spark_classes.use_if_built()


def pytest_asyncio_loop_factories():
    """`async def` tests run on the loop that a broker uses."""
    return {"uvloop": uvloop.new_event_loop}
