"""A session's event loop. When nothing happens, it sleeps with no timer."""

import contextlib
import math
import os
import select
import socket
import traceback
from collections.abc import Iterator

from keepline.protocol.dialogue import AwaitGreeting, Login, Run
from keepline.protocol.errors import ToolError
from keepline.protocol.messages import Cancel, Dropped, FromWorker, Matched, Notice, Request
from keepline.protocol.ring import Ring
from keepline.protocol.session import Leave, Resize, Start, Watch
from keepline.protocol.telnet import Read, Send
from keepline.protocol.transfer import StartTransfer
from keepline.protocol.watches import ChangeWatch
from keepline.workers.pipe import Operations, Pipe, failure, reply
from keepline.workers.telnet.chatter import Chatter
from keepline.workers.telnet.connection import Connection
from keepline.workers.telnet.dialogue.login import await_greeting, log_in
from keepline.workers.telnet.dialogue.run import run
from keepline.workers.telnet.line import Line, Task
from keepline.workers.telnet.reading import read
from keepline.workers.telnet.resizing import resize
from keepline.workers.telnet.sending import send
from keepline.workers.telnet.takeover import await_adoption, hand_over, take_over
from keepline.workers.telnet.transfer.task import carry_on, line_free, stop, transfer
from keepline.workers.telnet.watching import Watcher

_operations = Operations([Start, Send, Read, Run, Login, AwaitGreeting, Watch, ChangeWatch, StartTransfer, Resize])
_LONGEST_POLL_S = 86_400
_HANG_UP = getattr(select, "POLLRDHUP", 0)  # only Linux has it


def main(pipe: Pipe, _: list[int]) -> None:
    """The first request brings the shared memory and, unless the connection has dropped, the device's socket."""
    with contextlib.suppress(EOFError):
        while True:
            while not (messages := pipe.receive()):
                pass
            first = messages[0]
            assert isinstance(first, Request)
            loop = SessionLoop(pipe, pipe.descriptors, _operations.decode(first))
            pipe.send(reply(first.id, None))
            loop.run(messages[1:])
            if not loop.leave:
                return
            loop.close()
            pipe.send(reply(loop.leave.id, None))


class SessionLoop:
    def __init__(self, pipe: Pipe, descriptors: list[int], start: Start) -> None:
        self._pipe = pipe
        self._descriptors = descriptors
        self._start = start
        self._adoption = await_adoption(start.adoption_socket) if start.adoption_socket else None
        ring = Ring(descriptors[0])
        take_over(descriptors[0], ring)
        device = socket.socket(fileno=descriptors[1]) if descriptors[1:] else None
        if device:
            device.setblocking(False)
        self._connection = Connection(ring, device, start, lambda text: pipe.send(Notice(text)))
        self._connection.memory = descriptors[0]
        self._transfer: Iterator[float] | None = None
        self._transfer_wakes_at = math.inf
        self._tasks: dict[int, tuple[Task, float]] = {}  # each with the time at which it wants to run
        self._lasting: set[int] = set()  # those that go on without a supervisor
        self._watcher = Watcher(self._connection, descriptors[0])
        self._chatter = Chatter(ring.capacity)
        self._has_told_drop = False
        self._give_up_at = math.inf  # set once the supervisor has gone
        self.leave: Request | None = None

    def run(self, early: list[Request | Cancel]) -> None:
        connection = self._connection
        self._accept(early)
        seen = None
        while not self.leave and connection.now < self._give_up_at:
            self._watcher.look()
            situation = (connection.end, connection.prompt_mark, connection.close_reason, connection.suppressed_mark)
            answers, seen = self._step_tasks(everyone=situation != seen), situation
            self._step_transfer()
            if connection.flush():  # a send that waited for this may now go on
                self._transfer_wakes_at = 0 if self._transfer else math.inf
                self._tasks |= {key: (task, 0) for key, (task, _) in self._tasks.items() if key == self._sending}
            connection.ring.is_transferring = connection.state.transfer is not None
            if self._watcher.publish():
                self._pipe.send(Matched())
            if situation[2] and not self._has_told_drop:
                self._has_told_drop = True
                self._pipe.send(Dropped(situation[2]))
            for answer in answers:
                self._pipe.send(answer)
            if situation[2] == connection.close_reason:
                self._wait()
        if self._start.adoption_socket:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._start.adoption_socket)

    def close(self) -> None:
        self._connection.close()
        if self._adoption:
            self._adoption.close()
        os.close(self._descriptors[0])
        self._descriptors.clear()

    @property
    def _sending(self) -> int:
        return self._connection.state.send_begun

    def _wait(self) -> None:
        connection, poller = self._connection, select.poll()
        if self._tasks or self._transfer or connection.state.outbox.parcels or self._watcher.is_armed:
            self._chatter.forget()
        is_resting = self._chatter.listen_at > connection.now
        wake_at = min(
            connection.tend(),
            self._chatter.listen_at if is_resting else math.inf,
            self._give_up_at,
            self._watcher.wake_at,
            self._transfer_wakes_at,
            *(at for _, at in self._tasks.values()),
        )
        if self._give_up_at == math.inf:
            poller.register(self._pipe.socket, select.POLLIN)
        elif self._adoption:
            poller.register(self._adoption, select.POLLIN)
        if connection.socket and not connection.close_reason:
            hearing = _HANG_UP if is_resting else select.POLLIN
            poller.register(connection.socket, hearing | (select.POLLOUT if connection.is_blocked else 0))
        timeout_ms = None if wake_at == math.inf else min(max(0, wake_at - connection.now), _LONGEST_POLL_S) * 1000
        may_have_data = is_resting  # a call that ends the rest must see all that has come
        for descriptor, _ in poller.poll(timeout_ms):
            if descriptor == self._pipe.socket.fileno():
                self._hear_supervisor()
            elif self._adoption and descriptor == self._adoption.fileno():
                hand_over(self._adoption, self._start.secrets, self._descriptors[: 1 if connection.close_reason else 2])
                self._give_up_at = connection.now + self._start.orphan_s
            else:
                may_have_data = True
        if may_have_data and not connection.close_reason:
            self._hear_device()

    def _hear_device(self) -> None:
        if not (connection := self._connection).take_in():
            return
        if self._tasks or self._transfer:
            connection.hurry_device()
        else:
            self._chatter.note(connection.state.last_chunk, connection.now)

    def _hear_supervisor(self) -> None:
        try:
            self._accept(self._pipe.receive())
        except EOFError:
            self._accept([Cancel(request_id) for request_id in self._tasks.keys() - self._lasting])
            self._give_up_at = self._connection.now + (self._start.orphan_s if self._adoption else 0)

    def _accept(self, messages: list[Request | Cancel]) -> None:
        for message in messages:
            if isinstance(message, Request) and message.operation == Leave.__name__:
                self.leave = message
            elif isinstance(message, Request):
                self._tasks[message.id] = (self._task_for(message), 0)
                self._lasting = {*self._lasting & self._tasks.keys(), *[message.id] * message.outlives_supervisor}
            elif message.id in self._tasks:
                self._tasks.pop(message.id)[0].close()

    def _task_for(self, request: Request) -> Task:
        line = self._connection
        match arguments := _operations.decode(request):
            case Run():
                return _once_free(line, arguments, run(line, arguments, request.id, request.cursor))
            case Read():
                return read(line, arguments, request.cursor)
            case Send():
                return _once_free(line, arguments, send(line, arguments, request.id, self._start.write_timeout_s))
            case StartTransfer():
                return transfer(line, arguments, request.id, request.cursor)
            case Login():
                return log_in(line, request.id, request.cursor)
            case AwaitGreeting():
                return await_greeting(line, request.id, request.cursor)
            case Resize():
                return resize(line, arguments)
            case ChangeWatch():
                return self._watcher.change(arguments, request.id)
            case _:
                return _watch(line, arguments)

    def _step_transfer(self) -> None:
        if state := self._connection.state.transfer:
            self._transfer = self._transfer or carry_on(self._connection, self._descriptors[0], state)
            self._transfer_wakes_at = next(self._transfer, math.inf)
            if not self._connection.state.transfer:
                self._transfer, self._watcher.wake_at = None, 0
                self._tasks = {key: (task, 0) for key, (task, _) in self._tasks.items()}

    def _step_tasks(self, *, everyone: bool) -> list[FromWorker]:
        answers: list[FromWorker] = []
        now = self._connection.now
        for request_id, (task, wake_at) in list(self._tasks.items()):
            if everyone or wake_at <= now:
                self._connection.request = request_id
                if answer := self._step(request_id, task):
                    answers.append(answer)
                    del self._tasks[request_id]
        return answers

    def _step(self, request_id: int, task: Task) -> FromWorker | None:
        try:
            self._tasks[request_id] = (task, next(task))
        except StopIteration as stop:
            return reply(request_id, *stop.value)
        except ToolError as error:
            return failure(request_id, error)
        except Exception:
            # Crashing would be no cure: the successor would get the same request, until the session's budget was spent.
            traceback.print_exc()
            return failure(request_id, ToolError("internal_error", "a fault in Keepline; the server's log has it"))
        return None


def _once_free(line: Connection, request: Run | Send, task: Task) -> Task:
    if request.key == "ctrl-c":
        stop(line, "ctrl-c was sent")
    yield from line_free(line)
    return (yield from task)


def _watch(line: Line, request: Watch) -> Task:
    deadline = line.now + request.wait_s
    while line.end <= request.position and not line.close_reason and line.now < deadline:
        yield deadline
    return line.end, None
