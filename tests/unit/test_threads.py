import asyncio
import threading

from tidegate.worker.threads import StepThreads


def test_a_call_waits_when_the_system_allows_no_more_threads(monkeypatch):
    def refuse(_thread):
        raise RuntimeError("can't start new thread")

    async def main():
        threads, released = StepThreads(10), threading.Event()
        first = threads.start(released.wait, 60)
        monkeypatch.setattr(threading.Thread, "start", refuse)
        second = threads.start(int, "7")
        released.set()
        assert await asyncio.gather(first, second) == [True, 7]
        assert (threads.size, threads.taken) == (1, 0)
        threads.close()

    asyncio.run(main())


def test_a_waiting_step_that_is_cancelled_keeps_no_thread():
    async def main():
        threads = StepThreads(1)
        for _ in range(threads.size):
            await threads.reserve("crowd")
        early, late, last = (asyncio.create_task(threads.reserve(run)) for run in "abc")
        await asyncio.sleep(0)
        early.cancel()
        threads.release()
        late.cancel()  # just after it was given the thread
        assert await last
        assert threads.taken == threads.size

    asyncio.run(main())
