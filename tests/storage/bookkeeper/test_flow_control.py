from dataclasses import dataclass

from turnout.storage.bookkeeper.flow_control import MAX_BYTES, MAX_REQUESTS, FlowWindow


@dataclass
class Run:
    name: str
    count: int
    each_bytes: int = 1

    @property
    def size_bytes(self):
        return self.count * self.each_bytes

    def split(self, count):
        return Run(self.name, count, self.each_bytes), Run(self.name, self.count - count, self.each_bytes)


def test_what_is_unanswered_is_bounded_in_requests_and_in_bytes():
    small, large = FlowWindow(), FlowWindow()
    small.add(1, Run("small", 60_000))
    large.add(1, Run("large", 100, 2**20))
    assert sum(run.count for run in iter(small.take, None)) == MAX_REQUESTS
    assert sum(run.size_bytes for run in iter(large.take, None)) == MAX_BYTES
    small.release(10, 10)
    assert sum(run.count for run in iter(small.take, None)) == 10


def test_a_quiet_ledger_does_not_wait_for_the_backlog_of_a_busy_one():
    window = FlowWindow()
    window.add(1, Run("busy", 60_000))
    window.add(2, Run("quiet", 1))
    assert [window.take().name for _ in range(3)] == ["busy", "quiet", "busy"]


def test_a_refusal_pauses_sending_and_halves_the_limit_once_for_all_that_were_in_flight():
    window = FlowWindow()
    window.add(1, Run("new", 60_000))
    list(iter(window.take, None))
    first_pause_s = window.note_refused(Run("refused", 1))
    assert window.note_refused(Run("refused", 1)) is None
    window.release(MAX_REQUESTS, MAX_REQUESTS)
    assert window.take() is None
    window.resume()
    sent = list(iter(window.take, None))
    assert [run.name for run in sent[:3]] == ["refused", "refused", "new"]
    assert sum(run.count for run in sent) == MAX_REQUESTS // 2
    assert window.note_refused(Run("refused", 1)) == 2 * first_pause_s
