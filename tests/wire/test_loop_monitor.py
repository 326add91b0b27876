import asyncio
import threading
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


async def test_the_log_names_where_most_of_a_stall_was_spent_and_not_where_it_ended(caplog):
    def wait_for_looks(count):
        for _ in range(count):
            looks.acquire()

    def the_slow_part():
        wait_for_looks(12)

    def look():
        stack = monitor_s_stack()
        looks.release()
        return stack

    monitor, looks = LoopMonitor(), threading.Semaphore(0)
    monitor_s_stack, monitor._stack = monitor._stack, look
    with monitor.running():
        await asyncio.sleep(0)
        the_slow_part()
        wait_for_looks(2)
        while not caplog.records:
            await asyncio.sleep(0.01)
    assert "the_slow_part" in caplog.text


def test_a_broker_exports_its_lag(cluster):
    wait_until(lambda: metric(cluster, "turnout_event_loop_lag_seconds_count") > 1)
