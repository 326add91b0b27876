import asyncio
import time

import prometheus_client

from turnout.server.loop_monitor import LoopMonitor
from turnout.testing import wait_until
from turnout.testing.operations import metric


def spin_for_a_long_while():
    started_s = time.process_time()
    while time.process_time() - started_s < 0.4:
        pass


async def test_a_stall_is_measured_and_the_log_names_what_was_running(caplog):
    with LoopMonitor().running():
        await asyncio.sleep(0)
        spin_for_a_long_while()
        while not caplog.records:
            await asyncio.sleep(0.01)
    assert "the event loop stalled" in caplog.text
    assert "spin_for_a_long_while (test_loop_monitor.py:" in caplog.text
    assert prometheus_client.REGISTRY.get_sample_value("turnout_event_loop_lag_max_seconds") >= 0.35


def test_a_broker_exports_its_lag(cluster):
    wait_until(lambda: metric(cluster, "turnout_event_loop_lag_seconds_count") > 1)
