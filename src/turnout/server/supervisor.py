"""Starts brokers as child processes, restarts those that end, and stops them together.

`supervise` is `turnout broker --processes`, which opens no store and imports none of a broker's parts.
`run_further_brokers` is for `turnout standalone --brokers`, whose first broker is also the supervisor.
"""

import asyncio
import dataclasses
import logging
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from multiprocessing import Pipe
from subprocess import DEVNULL
from typing import TYPE_CHECKING, Final

import uvloop

from turnout.config.changes import with_reloaded
from turnout.config.process_ports import with_ports
from turnout.config.settings import Settings
from turnout.errors import TurnoutError
from turnout.runtime import clock, threads
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import Tasks, wait_at_most
from turnout.server.logs import set_log_level
from turnout.server.process import STOP_SIGNALS, say_ready
from turnout.server.reload import ReadSettings, check_files, reload_on_hangup
from turnout.server.sockets import check_ports_free
from turnout.server.supervisor_channel import (
    Assignment,
    Leaving,
    Order,
    Reload,
    Started,
    StartFailed,
    SupervisorChannel,
)

if TYPE_CHECKING:
    from turnout.server.node import Node

log = logging.getLogger(__name__)

_FIRST_RESTART_S: Final = 0.5
_LONGEST_RESTART_S: Final = 30
_STABLE_S: Final = 60
"""After a broker has run for this long, its next restart counts as the first."""
_LEAVE_TIMEOUT_S: Final = 5
CLOSE_TIMEOUT_S: Final = 30
"""For closing topics and stores, after the time that a broker has for handing over its bundles."""


class SupervisionFailed(TurnoutError):
    """A supervised broker did not start, or did not stop cleanly."""


class _Child:
    """One broker over all its restarts. It keeps the ports of its first start, and has at most one process."""

    process: asyncio.subprocess.Process
    channel: SupervisorChannel

    def __init__(self, number: int, settings: Settings, command: Sequence[str]) -> None:
        self.number, self.settings, self._command = number, settings, command
        self.is_launched = False
        self.started: Started | None = None
        """None until its present process has joined the cluster, and again once that has ended."""

    async def start(self) -> Started:
        ours, theirs = Pipe()
        try:
            # In a session of its own, so that Ctrl-C reaches only the supervisor.
            self.process = await asyncio.create_subprocess_exec(
                *self._command, stdin=theirs.fileno(), stdout=DEVNULL, start_new_session=True
            )
        except OSError as error:
            raise SupervisionFailed(f"broker {self.number} did not start: {error}") from None
        finally:
            theirs.close()
        self.channel, self.is_launched = SupervisorChannel(ours), True
        self.channel.send(Assignment(self.number, self.settings))
        if not isinstance(report := await self.channel.receive(), Started):
            ending = await self.wait()
            reason = report.reason if isinstance(report, StartFailed) else f"it {ending}"
            raise SupervisionFailed(f"broker {self.number} did not start: {reason}")
        self.started, self.settings = report, with_ports(self.settings, report.ports)
        log.info(
            "broker %d is at %s %s (process %d)", self.number, report.service_url, report.web_url, self.process.pid
        )
        return report

    async def wait(self) -> str:
        """Says how the process ended."""
        status = await self.process.wait()
        self.started = None
        self.channel.close()
        return f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"

    async def leave(self) -> None:
        self.channel.send(Order.LEAVE)
        if isinstance(report := await self.channel.receive(), Leaving):
            self.settings = dataclasses.replace(self.settings, shutdown_ms=report.shutdown_ms)

    @property
    def hand_over_s(self) -> float:
        """A broker that has joined Apache Pulsar has its time twice: to hand bundles over, and to give others back."""
        return self.settings.shutdown_ms / 1000 * (2 if self.settings.join else 1)

    def send_signal(self, number: signal.Signals) -> None:
        if self.is_launched and self.process.returncode is None:
            with suppress(ProcessLookupError):
                self.process.send_signal(number)


class Supervisor:
    """Brokers in child processes, by their numbers. `command` starts one that calls `serve_supervised`.

    Every child has ended when `stop` returns. If this process dies, each stops by itself. A stop has two steps: all
    announce that they are leaving, and only then do they hand over bundles. So none goes to a broker that is stopping
    too.
    """

    def __init__(self, brokers: Mapping[int, Settings], command: Sequence[str]) -> None:
        self._children = [_Child(number, settings, command) for number, settings in brokers.items()]
        self._restarts = Tasks()
        self.outage: asyncio.Future[SupervisionFailed] = asyncio.get_running_loop().create_future()
        """Gets the error of a restart that failed while no other broker was running."""

    async def start(self) -> list[Started]:
        """Returns when all serve. Call `stop` even if it fails."""
        # Broker 0 goes first, so that a new cluster's record gets its URLs, and a fault that all share is met once.
        started = [await child.start() for child in self._children if child.number == 0]
        try:
            async with asyncio.TaskGroup() as group:
                others = [group.create_task(child.start()) for child in self._children if child.number]
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        for child in self._children:
            self._restarts.spawn(self._keep_running(child))
            child.channel.send(Order.SERVE)
        return started + [task.result() for task in others]

    async def stop(self) -> list[str]:
        """Returns a sentence for each broker that was serving and did not stop cleanly."""
        await self._restarts.stop()
        launched = [child for child in self._children if child.is_launched]
        serving = [child for child in launched if child.started]
        for child in launched:
            if not child.started:
                child.send_signal(signal.SIGTERM)
        await wait_at_most(_LEAVE_TIMEOUT_S, asyncio.gather(*(child.leave() for child in serving)))
        for child in serving:
            # Not a signal: a service manager may have sent one already, and a second would end the broker at once.
            child.channel.send(Order.STOP)
        hand_over_s = max(child.hand_over_s for child in self._children)
        await wait_at_most(hand_over_s + CLOSE_TIMEOUT_S, asyncio.gather(*(child.wait() for child in launched)))
        self.kill()
        endings = {child: await child.wait() for child in launched}
        return [f"broker {child.number} {endings[child]}" for child in serving if child.process.returncode]

    def reload(self, settings: Settings) -> None:
        """A broker that is starting gets them when it has started, and one that is restarted starts with them."""
        for child in self._children:
            child.settings = with_reloaded(child.settings, settings)
            if child.is_launched:
                child.channel.send_latest(Reload(child.settings))

    def kill(self) -> None:
        for child in self._children:
            if child.is_launched and child.process.returncode is None:
                log.warning("killing broker %d, which has not stopped", child.number)
                child.send_signal(signal.SIGKILL)

    async def _keep_running(self, child: _Child) -> None:
        retry = Retry(_FIRST_RESTART_S, _LONGEST_RESTART_S)
        while True:
            since_s = clock.monotonic()
            fault = f"broker {child.number} {await child.wait()}"
            if clock.monotonic() - since_s >= _STABLE_S:
                retry.reset()
            while not child.started:
                log.warning("%s. Starting it again in %.1f s", fault, delay_s := retry.next_delay_s())
                await asyncio.sleep(delay_s)
                try:
                    await child.start()
                except SupervisionFailed as error:
                    fault = str(error)
                    if not (self.outage.done() or any(each.started for each in self._children)):
                        self.outage.set_result(error)
            child.channel.send(Order.SERVE)


def supervise(read: ReadSettings, brokers: Sequence[Settings], command: Sequence[str]) -> None:
    """Runs the brokers until SIGTERM or SIGINT. A second signal kills them, which is as safe as any crash.

    The settings of broker 0 came from `read`, which is called again on each SIGHUP.
    """
    check_ports_free(brokers)
    uvloop.run(_supervise(read, brokers, command))


async def _supervise(read: ReadSettings, brokers: Sequence[Settings], command: Sequence[str]) -> None:
    supervisor, loop = Supervisor(dict(enumerate(brokers)), command), asyncio.get_running_loop()
    signalled, reloads = loop.create_future(), Tasks()

    def on_signal() -> None:
        if signalled.done():
            supervisor.kill()
        else:
            signalled.set_result(None)

    async def reload(settings: Settings) -> None:
        await threads.run_blocking(check_files, settings)  # Or a broker that ended could not be started again.
        set_log_level(settings.log_level)
        supervisor.reload(settings)

    async def run() -> None:
        started = await supervisor.start()
        reloads.spawn(reload_on_hangup(brokers[0], read, reload))
        say_ready(started)
        raise SupervisionFailed(f"no broker is running, and {await asyncio.shield(supervisor.outage)}")

    for number in STOP_SIGNALS:
        loop.add_signal_handler(number, on_signal)
    running = asyncio.create_task(run())
    await asyncio.wait([running, signalled], return_when=asyncio.FIRST_COMPLETED)
    if running.cancel():
        log.info("stopping")
    await asyncio.wait([running])
    await reloads.stop()
    faults = await supervisor.stop()
    if not running.cancelled():
        running.result()
    if faults:
        raise SupervisionFailed(f"not every broker stopped cleanly: {', '.join(faults)}")


async def run_further_brokers(
    brokers: Mapping[int, Settings], command: Sequence[str], first: "Node", exits: AsyncExitStack
) -> Callable[[Settings], None]:
    """Returns when they serve. Closing `exits` stops them, before the first."""
    supervisor = Supervisor(brokers, command)

    async def stop() -> None:
        await wait_at_most(_LEAVE_TIMEOUT_S, first.announce_leaving())
        for fault in await supervisor.stop():
            log.warning("%s", fault)

    exits.push_async_callback(stop)
    await supervisor.start()
    return supervisor.reload
