"""How long work stops when a process ends, under a light steady load."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks import app
from benchmarks.app import Item
from benchmarks.rig import rig


@contextmanager
def _steady_load(on):
    """So that a node is likely to die with a transaction open."""
    stop = threading.Event()

    def send():
        while not stop.wait(0.005):
            on.client.start(app.plain, Item(n=-1))

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def outage_seconds(on, fault):
    """From the fault until starts that were sent after it, on every partition, have results."""
    with _steady_load(on):
        time.sleep(1)
        started = time.perf_counter()
        fault()
        handles = on.client.start_many(app.plain, [Item(n=-1)] * 100)
        with ThreadPoolExecutor(len(handles)) as threads:
            list(threads.map(lambda handle: handle.result(timeout=120), handles))
        return time.perf_counter() - started


def measure():
    def restart():
        on.nodes["node-1"].kill()
        on.start_node("node-1")

    def replace_worker():
        on.worker.kill()
        on.start_worker()

    with rig(nodes=2) as on:
        figures = {"restart_s": outage_seconds(on, restart)}
        on.wait_for_nodes(2)
        figures["clean_stop_s"] = outage_seconds(on, lambda: on.nodes["node-1"].stop(30))
        on.start_node("node-1")
        on.wait_for_nodes(2)
        figures["node_kill_s"] = outage_seconds(on, on.nodes["node-1"].kill)
        figures["worker_kill_s"] = outage_seconds(on, replace_worker)
    return figures
