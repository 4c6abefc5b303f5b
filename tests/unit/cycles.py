"""A check that some work leaves nothing that only the garbage collector can free."""

import asyncio
import contextlib
import gc


@contextlib.asynccontextmanager
async def no_cycles(*kinds):
    """Only objects of `kinds` count, if any are given: fakes and the test's own client make cycles too."""
    gc.collect()
    gc.disable()
    try:
        yield
        await asyncio.sleep(0.05)  # for callbacks and threads to let go
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        assert [each for each in gc.garbage if isinstance(each, kinds or object)] == []
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()
