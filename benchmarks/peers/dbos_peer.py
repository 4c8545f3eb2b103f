"""Benchmark DBOS on a throwaway PostgreSQL. Each process both submits and executes."""

import asyncio
import multiprocessing
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import common
import psycopg
from dbos import DBOS, Debouncer, SetEnqueueOptions

SIZES = {
    "plain": 4000,
    "gated": 2000,
    "debounce": 3000,
    "steps": 1300,
    "latency": 200,
    "handover": 200,
}
QUEUE = "bench"
PERIOD = 2.0
LANES = 4  # submitters per process
BIN = common.INSTALL / "conda" / "bin"


@DBOS.step()
def step():
    return 1


@DBOS.workflow()
def run(number, steps, hold):
    started = time.time()
    if hold:
        time.sleep(hold)
    common.record(number, started, sum(step() for _ in range(steps)))
    return number


@DBOS.step()
async def step_async():
    return 1


@DBOS.workflow()
async def run_async(number, steps, hold):
    started = time.time()
    if hold:
        await asyncio.sleep(hold)
    common.record(number, started, sum([await step_async() for _ in range(steps)]))
    return number


def submitter(args):
    """A function that submits one run: a blocking one, or a coroutine for --style async."""
    workload, is_async = args.workload, args.style == "async"
    body = run_async if is_async else run
    debouncer = Debouncer.create(body, queue=QUEUE)
    debounce = debouncer.debounce_async if is_async else debouncer.debounce
    start = DBOS.start_workflow_async if is_async else DBOS.start_workflow
    enqueue = DBOS.enqueue_workflow_async if is_async else DBOS.enqueue_workflow

    def call(number):
        inputs = number, common.STEPS * (workload == "steps"), common.hold_of(workload, number)
        if workload == "debounce" and number >= 0:
            return debounce(common.key_of(workload, number), PERIOD, *inputs)
        return start(body, *inputs) if args.direct else enqueue(QUEUE, body, *inputs)

    def options(number):
        key = common.key_of(workload, number) if workload in common.LIMITS else None
        return SetEnqueueOptions(queue_partition_key=key)

    def submit(number):
        with options(number):
            return call(number)

    async def submit_async(number):
        with options(number):
            return await call(number)

    return submit_async if is_async else submit


async def drive(args, index, barrier, results):
    submit = submitter(args)

    async def submit_all(numbers):
        if args.style == "async":
            return await common.fan_out(submit, numbers, LANES)
        with ThreadPoolExecutor(LANES) as pool:
            list(pool.map(lambda i: [submit(n) for n in numbers[i::LANES]], range(LANES)))

    async def call(number):
        handle = await submit(number) if args.style == "async" else submit(number)
        if not args.direct:
            DBOS.wake_queue(QUEUE)
        result = handle.get_result(polling_interval_sec=0.002)
        return await result if args.style == "async" else result

    await submit_all(range(-common.WARM_UP, 0)[index :: args.processes])
    await common.bodies_done(common.WARM_UP)
    await asyncio.to_thread(barrier.wait, common.TIMEOUT)
    if args.workload == "latency":
        results.put(await common.latencies(call, args.n))
    else:
        started = time.time()
        await submit_all(range(args.n)[index :: args.processes])
        results.put((started, time.time()))
    await asyncio.sleep(common.TIMEOUT)  # keep executing until the parent ends this process


def work(args, url, index, launching, barrier, results):
    with launching:  # one process at a time migrates the schema
        DBOS(
            config={
                "name": "bench",
                "system_database_url": url,
                "log_level": "ERROR",
                "application_version": "1",
                "executor_id": str(index),
                "enable_otlp": False,
            }
        )
        DBOS.launch()
        DBOS.register_queue(
            QUEUE,
            polling_interval_sec=args.poll,
            partition_concurrency=common.LIMITS.get(args.workload),
        )
    asyncio.run(drive(args, index, barrier, results))


async def finish_time(args, url):
    """When the last run was stored as a success, by DBOS's own table."""
    total = common.WARM_UP + len(common.expected(args))
    await common.bodies_done(total)
    with psycopg.connect(url, autocommit=True) as db:

        async def check():
            rows, done, last = db.execute(
                "SELECT count(*), count(*) FILTER (WHERE status = 'SUCCESS'), max(completed_at)"
                " FROM dbos.workflow_status"
            ).fetchone()
            common.require(rows == total, f"{rows} runs stored, not {total}")
            return done == total and last / 1000

        last = await common.until(check)
        if args.workload == "steps":
            (steps,) = db.execute("SELECT count(*) FROM dbos.operation_outputs").fetchone()
            common.require(steps == total * common.STEPS, f"{steps} steps stored")
        return last


def measure(args, url):
    context = multiprocessing.get_context("fork")
    shared = context.Lock(), context.Barrier(args.processes), context.Queue()
    workers = [
        context.Process(target=work, args=(args, url, index, *shared))
        for index in range(args.processes)
    ]
    for worker in workers:
        worker.start()
    try:
        results = [shared[-1].get(timeout=common.TIMEOUT) for _ in workers]
        finished = asyncio.run(finish_time(args, url))
    finally:
        for worker in workers:
            worker.kill()
            worker.join()
    if args.workload == "latency":
        return results[0]
    started, submitted = min(r[0] for r in results), max(r[1] for r in results)
    return {
        **common.rate(args.n, started, finished),
        "submits_per_s": common.rate(args.n, started, submitted)["per_s"],
    }


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--style", choices=("sync", "async"))
    parser.add_argument("--processes", type=int, choices=(1, 2))
    parser.add_argument("--poll", type=float, help="queue polling interval, seconds")
    parser.add_argument("--direct", action="store_true", help="start in process, with no queue")
    args = common.parse("dbos", parser, SIZES)
    # The defaults are the best settings found on two cores.
    args.style = args.style or ("async" if args.workload in ("plain", "steps") else "sync")
    serial = args.workload in ("latency", "handover")
    args.processes = args.processes or (1 if serial else 2)
    args.poll = args.poll or (0.001 if args.workload == "handover" else 0.05)
    if args.direct and args.workload in common.KEYS:
        parser.error("this workload needs a queue")
    if args.workload == "latency" and args.processes > 1:
        parser.error("latency runs in one process")

    with common.workspace() as root:
        (port,), data, owner = common.free_ports(1), root / "pg", {"cwd": root}
        data.mkdir()
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            root.chmod(0o711)
            shutil.chown(data, "nobody")
            owner.update(user="nobody", group=65534, extra_groups=[])
        subprocess.run(
            [BIN / "initdb", "-D", data, "-U", "bench", "-A", "trust", "-E", "UTF8"],
            check=True,
            stdout=subprocess.DEVNULL,
            **owner,
        )
        command = [
            BIN / "postgres",
            "-D",
            data,
            "-h",
            common.HOST,
            "-p",
            port,
            "-k",
            "",
            "-c",
            f"fsync={args.fsync}",
            "-c",
            "shared_buffers=512MB",
        ]
        with common.server(command, port, stop=signal.SIGQUIT, **owner):
            ready = [BIN / "pg_isready", "-q", "-h", common.HOST, "-p", str(port), "-U", "bench"]
            common.require(any(subprocess.call(ready) == 0 for _ in range(500)), "not ready")
            figures = measure(args, f"postgresql://bench@{common.HOST}:{port}/postgres")
        postgres = subprocess.check_output([BIN / "postgres", "--version"], text=True).strip()
        common.report(
            "dbos", args, **figures, **common.verify(args), versions=[version("dbos"), postgres]
        )


if __name__ == "__main__":
    main()
