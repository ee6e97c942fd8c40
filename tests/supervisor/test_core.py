"""Starting and stopping the supervision tree."""

import os
import signal

import trio

from keepline.protocol.messages import JobLimits
from keepline.protocol.text import SweepRecordings
from keepline.supervisor import core as core_module
from keepline.supervisor.config.loading import load_config
from keepline.supervisor.processes.backlog import Housekeeping, Job
from keepline.supervisor.processes.launch import launch_spawner
from keepline.supervisor.runtime.folders import StateFolder
from support.waiting import eventually, is_alive


async def test_it_stops_in_good_order_while_a_chore_is_on_a_worker(home, monkeypatch):
    holding = trio.Event()

    async def sweep_on_a_frozen_worker(pool, sweep):
        if not isinstance(sweep, SweepRecordings):
            return

        def job():
            return Job(SweepRecordings(str(home.folder / "recordings"), 60), JobLimits(), Housekeeping())

        await pool.run(job())
        for worker in pool.workers:
            os.kill(worker.pid, signal.SIGSTOP)
        holding.set()
        await pool.run(job())

    (home.folder / "recordings").mkdir()
    monkeypatch.setattr(core_module, "_keep_sweeping", sweep_on_a_frozen_worker)
    config = load_config(str(home.config), StateFolder(str(home.state)))
    async with core_module.open_core(config, launch_spawner()) as core:
        await holding.wait()
        [busy] = [worker.pid for worker, job in core.text.workers.items() if job]
    eventually(lambda: not is_alive(busy))


async def test_a_fault_in_a_clients_task_or_listener_ends_nothing_else(home, caplog):
    async def fail(failing):
        failing.set()
        raise ValueError("in a task")

    config, heard = load_config(str(home.config), StateFolder(str(home.state))), []
    async with core_module.open_core(config, launch_spawner()) as core:
        core.start_task(fail, failing := trio.Event())
        await failing.wait()
        core.finished_calls.listeners += [lambda _: 1 / 0, heard.append]
        core.finished_calls.publish("a record")
        await core.text.run(Job(SweepRecordings(str(home.folder), 1e9), JobLimits(), Housekeeping()))
    assert heard == ["a record"] and "in a task" in caplog.text and "ZeroDivisionError" in caplog.text
