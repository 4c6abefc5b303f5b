"""An event loop whose clock jumps to the next timer, and processes on it that can be killed between any two steps."""

import asyncio
import contextvars
import functools
import selectors
import time

from kubelet_rs.support import threads

EPOCH = 1_800_000_000.0
_process = contextvars.ContextVar("process", default=None)


class Process:
    """The tasks that descend from one. After `kill`, as after SIGKILL, none of them changes anything outside."""

    def __init__(self, loop, main):
        self.alive, self.tasks, self._loop = True, set(), loop
        context = contextvars.copy_context()
        context.run(_process.set, self)
        self.main = context.run(loop.create_task, main)

    def kill(self):
        self.alive = False
        self._unwind()

    def _unwind(self):
        for task in self.tasks:
            task.cancel()
        if self.tasks:
            self._loop.call_later(0.001, self._unwind)


def trace(*words):
    """pytest shows these when a test fails."""
    print(f"{time.monotonic():8.3f}", *words)


def check_alive():
    if (process := _process.get()) and not process.alive:
        raise asyncio.CancelledError


class _Selector(selectors.DefaultSelector):
    def __init__(self):
        super().__init__()
        self.now, self.steps, self.on_step = 0.0, 0, {}

    def select(self, timeout=None):
        self.steps += 1
        if action := self.on_step.pop(self.steps, None):
            action()
        else:
            self.now += timeout or 1e-6  # so a loop that only ever yields sees time pass too
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """A step is one turn of the loop. Between two, every task is at an await."""

    def __init__(self, monkeypatch):
        self._virtual = _Selector()
        super().__init__(self._virtual)
        self.set_task_factory(self._make_task)
        monkeypatch.setattr(time, "monotonic", self.time)
        monkeypatch.setattr(time, "thread_time", lambda: 0.0)
        monkeypatch.setattr(time, "time", lambda: EPOCH + self.time())
        for pool in (threads._pool, threads._elastic):
            monkeypatch.setattr(pool, "submit", self._run_as_thread)

    def time(self):
        return self._virtual.now

    @property
    def steps(self):
        return self._virtual.steps

    def after_steps(self, count, action):
        self._virtual.on_step[self.steps + count] = action

    def forget_steps(self):
        self._virtual.on_step.clear()

    def advance(self, seconds):
        self.run_until_complete(asyncio.sleep(seconds))

    @staticmethod
    def _make_task(loop, work, **options):
        task = asyncio.Task(work, loop=loop, **options)
        if process := _process.get():
            process.tasks.add(task)
            task.add_done_callback(process.tasks.discard)
        return task

    def _run_as_thread(self, call):
        """In a millisecond, and only if its process lives until then."""
        result, process = self.create_future(), _process.get()

        def run():
            try:
                if process and not process.alive:
                    raise OSError("the process is dead")
                settle = functools.partial(result.set_result, call())
            except Exception as error:
                settle = functools.partial(result.set_exception, error)
            self.call_soon(lambda: result.cancelled() or settle())

        self.call_later(0.001, run)
        return result
