from types import SimpleNamespace

from keepline.protocol.messages import JobLimits
from keepline.supervisor.processes.backlog import Backlog, Job


def client(name):
    return SimpleNamespace(owner=name, share=name, is_congested=False)


def queued(backlog, requester, name, writes_to=None):
    backlog.add(job := Job(name, JobLimits(), requester, writes_to))
    return job


def start_all(backlog):
    names = []
    while job := backlog.peek():
        backlog.start(job)
        names.append(job.arguments)
    return names


def test_clients_take_turns_and_each_holds_only_its_share():
    backlog, greedy, modest = Backlog(2, 1), client("greedy"), client("modest")
    first, *_ = [queued(backlog, greedy, f"g{n}") for n in range(4)]
    queued(backlog, modest, "m")
    assert start_all(backlog) == ["g0", "m", "g1"]
    backlog.remove(first, was_running=True)
    assert start_all(backlog) == ["g2"]


def test_writes_to_one_file_go_singly_and_in_order_across_clients():
    backlog, one, two = Backlog(4, 4), client("one"), client("two")
    first, cancelled, last = (queued(backlog, who, name, "a.db") for who, name in ((one, "1"), (one, "2"), (two, "3")))
    assert (start_all(backlog), first.limits.more_writes) == (["1"], True)
    backlog.remove(cancelled, was_running=False)
    backlog.remove(first, was_running=True)
    assert (start_all(backlog), last.limits.more_writes) == (["3"], False)
    backlog.remove(last, was_running=True)
    assert not backlog


def test_a_client_that_does_not_read_holds_up_its_own_reads_and_no_files_writes():
    backlog, stalled = Backlog(4, 4), client("stalled")
    stalled.is_congested = True
    queued(backlog, stalled, "read")
    queued(backlog, stalled, "write", "a.db")
    assert start_all(backlog) == ["write"]
    stalled.is_congested = False
    assert start_all(backlog) == ["read"]
