"""Benchmark Temporal's development server on an SQLite file (not a production setup).

Temporal has no built-in per-key concurrency limit or debounce.
"""

import subprocess
import time
from datetime import timedelta
from importlib.metadata import version

import common
import uvloop
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

SIZES = {"plain": 850, "steps": 260, "latency": 200}
QUEUE = "bench"
LANES = 16
BINARY = common.INSTALL / "conda" / "bin" / "temporal"


@activity.defn
async def step() -> int:
    return 1


@workflow.defn
class Run:
    @workflow.run
    async def run(self, number: int, steps: int, local: bool) -> int:
        execute = workflow.execute_local_activity if local else workflow.execute_activity
        timeout = timedelta(seconds=common.TIMEOUT)
        done = sum([await execute(step, start_to_close_timeout=timeout) for _ in range(steps)])
        if not workflow.unsafe.is_replaying():
            common.record(number, time.time(), done)
        return number


async def measure(args, port):
    async def connect():
        try:
            client = await Client.connect(f"{common.HOST}:{port}")
            await client.count_workflows()  # fails until the namespace exists
            return client
        except (RuntimeError, RPCError):
            return None

    client = await common.until(connect, 0.2)
    steps = common.STEPS * (args.workload == "steps")
    handles = []

    async def submit(number):
        handle = await client.start_workflow(
            Run.run,
            args=[number, steps, args.local],
            id=f"run{number}",
            task_queue=QUEUE,
            request_eager_start=args.eager == "on",
        )
        handles.append(handle)
        return handle

    async def call(number):
        return await (await submit(number)).result()

    async def finish_time():
        runs = [run async for run in client.list_workflows("ExecutionStatus = 'Completed'")]
        return len(runs) == len(handles) and max(run.close_time for run in runs).timestamp()

    async with Worker(
        client,
        task_queue=QUEUE,
        workflows=[Run],
        activities=[step],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_cached_workflows=5000,
    ):
        await common.fan_out(call, range(-common.WARM_UP, 0), LANES)
        if args.workload == "latency":
            return await common.latencies(call, args.n)
        started = time.time()
        await common.fan_out(submit, range(args.n), LANES)
        await common.bodies_done(common.WARM_UP + args.n)
        return common.rate(args.n, started, await common.until(finish_time, 0.3))


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--eager", choices=("on", "off"), default="on", help="eager start")
    parser.add_argument("--local", action="store_true", help="steps as local activities")
    args = common.parse("temporal", parser, SIZES)

    with common.workspace() as root:
        (port,) = common.free_ports(1)
        command = [
            BINARY,
            "server",
            "start-dev",
            "--headless",
            "--ip",
            common.HOST,
            "--port",
            port,
            "--db-filename",
            root / "temporal.db",
            "--disable-config-file",
            "--disable-config-env",
            "--sqlite-pragma",
            "journal_mode=WAL",
            "--sqlite-pragma",
            f"synchronous={'FULL' if args.fsync == 'on' else 'OFF'}",
        ]
        with common.server(command, port):
            figures = uvloop.run(measure(args, port))
        server = subprocess.check_output([BINARY, "--version"], text=True).strip()
        common.report(
            "temporal",
            args,
            **figures,
            **common.verify(args),
            versions=[version("temporalio"), server],
        )


if __name__ == "__main__":
    main()
