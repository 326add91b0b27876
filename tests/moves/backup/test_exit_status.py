import subprocess
import sys

# The library's thread is kept inside Python, as a busy machine can keep it, until the interpreter is shutting down.
COMMAND = """
import asyncio, sys, time
from turnout.cli import main

def slowly(*arguments, call=asyncio.BaseEventLoop.call_soon_threadsafe, **options):
    handle = call(*arguments, **options)
    time.sleep(0.2)
    return handle

class SlowShutdown:
    def __del__(self, sleep=time.sleep):
        sleep(0.4)

asyncio.BaseEventLoop.call_soon_threadsafe, sys.slow_shutdown = slowly, SlowShutdown()
main(sys.argv[1:])
"""


def test_a_command_that_ends_just_after_a_request_has_its_own_exit_status(tmp_path):
    arguments = ["pipeline", "backups", "list", "--at", tmp_path.as_uri()]
    done = subprocess.run([sys.executable, "-c", COMMAND, *arguments], capture_output=True, text=True, check=False)
    assert (done.returncode, "backups/identity is missing" in done.stderr) == (1, True)
