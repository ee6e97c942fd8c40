from types import SimpleNamespace

import pytest

from keepline.protocol.messages import JobLimits
from keepline.supervisor.processes.backlog import Backlog, Job


def client(name):
    return SimpleNamespace(owner=name, share=name, is_congested=False)


def queued(backlog, requester, name, writes_to=None, group=None):
    backlog.add(job := Job(name, JobLimits(), requester, writes_to, group=group))
    return job


def start_all(backlog):
    names = []
    while job := backlog.peek():
        backlog.start(job)
        names.append(job.arguments)
    return names


def test_clients_take_turns_and_each_holds_only_its_share():
    backlog, greedy, modest = Backlog(5, is_shared=True), client("greedy"), client("modest")
    first, *_ = [queued(backlog, greedy, f"g{n}") for n in range(4)]
    queued(backlog, modest, "m")
    assert start_all(backlog) == ["g0", "m", "g1"]
    backlog.remove(first, was_running=True)
    assert start_all(backlog) == ["g2"]


@pytest.mark.parametrize(
    ("clients", "is_shared", "held"), [(1, False, 16), (1, True, 11), (2, True, 13), (40, True, 31)]
)
def test_one_group_leaves_room_for_other_jobs(clients, is_shared, held):
    backlog, everyone = Backlog(32, is_shared=is_shared), [client(str(n)) for n in range(clients)]
    stuck = [queued(backlog, everyone[n % clients], n, group="locked.db") for n in range(40)]
    started = start_all(backlog)
    assert len(started) == held
    for who, writes_to, group in ((everyone[-1], None, "free.db"), (everyone[0], "locked.db", None)):
        other = queued(backlog, who, "other", writes_to, group)
        assert start_all(backlog) == ["other"]
        backlog.remove(other, was_running=True)
    for n in started:
        backlog.remove(stuck[n], was_running=True)
    assert start_all(backlog)


@pytest.mark.parametrize(("is_shared", "held"), [(True, 16), (False, 32)])
def test_a_client_gets_the_whole_pool_only_if_it_is_not_shared(is_shared, held):
    backlog, greedy = Backlog(32, is_shared=is_shared), client("greedy")
    for n in range(40):
        queued(backlog, greedy, n, group=f"{n}.db")
    assert len(start_all(backlog)) == held


def test_writes_to_one_file_go_singly_and_in_order_across_clients():
    backlog, one, two = Backlog(4, is_shared=True), client("one"), client("two")
    first, cancelled, last = (queued(backlog, who, name, "a.db") for who, name in ((one, "1"), (one, "2"), (two, "3")))
    assert (start_all(backlog), first.limits.more_writes) == (["1"], True)
    backlog.remove(cancelled, was_running=False)
    backlog.remove(first, was_running=True)
    assert (start_all(backlog), last.limits.more_writes) == (["3"], False)
    backlog.remove(last, was_running=True)
    assert not backlog


def test_a_client_that_does_not_read_holds_up_its_own_reads_and_no_files_writes():
    backlog, stalled = Backlog(4, is_shared=True), client("stalled")
    stalled.is_congested = True
    queued(backlog, stalled, "read")
    queued(backlog, stalled, "write", "a.db")
    assert start_all(backlog) == ["write"]
    stalled.is_congested = False
    assert start_all(backlog) == ["read"]
