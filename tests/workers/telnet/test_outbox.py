"""The outbox alone, and on a real socket whose worker is replaced at each step of the crash protocol."""

import contextlib
import os
import select
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.fuzz import reborn
from keepline.protocol.errors import ToolError
from keepline.protocol.ring import Ring
from keepline.protocol.session import Secrets, Settings, Start
from keepline.protocol.telnet import Send, SendResult
from keepline.workers.telnet.connection import Connection
from keepline.workers.telnet.outbox import Outbox, Parcel
from keepline.workers.telnet.sending import send

SECRETS = [b"hunter-22"]
PASSWORD = "비밀" * 500
parcels = st.builds(Parcel, st.binary(min_size=1, max_size=9), secret=st.sampled_from([None, 0]))


def drained(outbox):
    wire = b""
    while outbox.parcels:
        wire += (data := outbox.next_bytes(SECRETS))
        outbox.advance(len(data), SECRETS)
    return wire


@given(st.lists(parcels), st.data())
def test_a_successor_resumes_from_any_byte(queued, data):
    wire = b"".join((b"" if parcel.secret is None else SECRETS[0]) + parcel.data for parcel in queued)
    outbox = Outbox(queued)
    outbox.advance(written := data.draw(st.integers(0, len(wire))), SECRETS)
    outbox = reborn(outbox)
    assert outbox.position + outbox.offset == written
    assert drained(outbox) == wire[written:]


@pytest.mark.parametrize(("written", "rest", "unsent"), [(0, b"", 4), (1, b"", 3), (2, b"\xff", 1), (3, b"", 1)])
def test_a_withdrawn_send_leaves_other_parcels_and_no_lone_iac(written, rest, unsent):
    outbox = Outbox([Parcel(b"a\xff\xffb", request=7), Parcel(b"answer")])
    outbox.advance(written, SECRETS)
    assert outbox.withdraw(7) == unsent
    assert not outbox.holds(7)
    assert drained(outbox) == rest + b"answer"


class Killed(BaseException):
    pass


class Session:
    def __init__(self, ring, ours, device):
        self.ring, self.ours, self.device = ring, ours, device

    def worker(self):
        return Connection(self.ring, self.ours, Start(1, Secrets(PASSWORD), {}, 10, None, 0), pytest.fail)

    def hear(self, data):
        self.device.sendall(data)
        select.select([self.ours], [], [], 30)

    def typed(self):
        self.ours.shutdown(socket.SHUT_WR)
        return b"".join(iter(lambda: self.device.recv(1 << 16), b""))


@pytest.fixture
def session():
    memory = Ring.create(Settings(), 1 << 20)
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()) as ours:
        ours.setblocking(False)
        with listener.accept()[0] as device, contextlib.closing(Ring(memory)) as ring:
            yield Session(ring, ours, device)
    os.close(memory)


def die(*_):
    raise Killed


@pytest.mark.parametrize("hangs_up", [False, True])
@pytest.mark.parametrize("before", ["commit", "_consume", "flush", "tend"])
@pytest.mark.parametrize("text", [b"", b"hello"])
def test_a_death_before_any_step_loses_and_repeats_nothing(session, before, hangs_up, text):
    worker = session.worker()
    session.hear(text + b"\xff\xfd")
    worker.take_in()
    session.hear(b"\x63" + text)
    if hangs_up:
        session.device.shutdown(socket.SHUT_WR)
    setattr(worker, before, die)
    with pytest.raises(Killed):
        worker.take_in()
        worker.flush()
        worker.tend()
    successor = session.worker()
    successor.flush()
    while successor.take_in():
        successor.flush()
    assert session.ring.read(0, session.ring.end) == text * 2
    assert session.typed() == b"\xff\xfc\x63"


def test_a_successor_finishes_a_send_without_repeating_it(session):
    worker = session.worker()
    next(task := send(worker, Send("s", "reload"), 1, 10))
    worker.flush()
    with pytest.raises(StopIteration) as done:
        next(send(successor := session.worker(), Send("s", "reload"), 1, 10))
    successor.flush()
    task.close()
    assert done.value.value == (SendResult(8), None)
    assert session.typed() == b"reload\r\n"


def test_a_send_that_timed_out_is_not_acknowledged_by_a_successor(session):
    worker = session.worker()
    with pytest.raises(ToolError, match="took only 0 of 8"):
        next(send(worker, Send("s", "reload"), 1, 0))
    worker.flush()
    with pytest.raises(ToolError) as error:
        next(send(session.worker(), Send("s", "reload"), 1, 10))
    assert (error.value.code, error.value.details) == ("worker_crashed", {"outcome": "unknown"})


def test_a_typed_secret_and_its_echo_stay_out_of_the_shared_memory(session):
    worker = session.worker()
    worker.type_secret("password")
    worker.commit()
    session.hear(PASSWORD.encode()[:-1])
    worker.take_in()
    assert "비".encode() not in session.ring.state() + session.ring.read(0, session.ring.end)
    session.worker().flush()
    assert session.typed() == PASSWORD.encode() + b"\r\n"


def test_a_full_chunk_and_a_long_secret_that_was_held_back_fit_one_commit(session):
    session.ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
    session.device.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
    worker, almost, flood = session.worker(), PASSWORD.encode()[:-1], b"x" * 140_000
    session.hear(almost)
    worker.take_in()
    session.hear(flood)
    session.device.shutdown(socket.SHUT_WR)
    while not worker.close_reason:
        select.select([session.ours], [], [], 30)
        worker.take_in()
    assert session.ring.read(0, session.ring.end) == almost + flood


def test_an_empty_send_does_not_wait_for_its_deadline(session):
    worker = session.worker()
    next(task := send(worker, Send("s", "", enter=False), 1, 10))
    assert worker.flush()  # which is what has the loop step a send again
    assert next(task, "done") == "done"
