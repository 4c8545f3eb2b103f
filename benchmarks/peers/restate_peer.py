"""Benchmark a single-node Restate server, with the Python service on Granian.

gated uses a scope per key under a concurrency rule; handover uses a virtual object.
Restate has no built-in debounce.
"""

import asyncio
import subprocess
import sys
import time
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import aiohttp
import common
import restate
import uvloop

SIZES = {"plain": 15000, "gated": 12000, "steps": 5000, "latency": 200, "handover": 200}
LANES = 64
CONFIG = """
bind-ip = "{host}"
bind-address = "{host}:{node}"
advertised-host = "{host}"
listen-mode = "tcp"
disable-telemetry = true
log-filter = "warn"
default-num-partitions = {partitions}
[admin]
bind-address = "{host}:{admin}"
[ingress]
bind-address = "{host}:{ingress}"
[log-server]
rocksdb-disable-wal-fsync = {no_fsync}
"""

service = restate.Service("Runs")
keyed = restate.VirtualObject("Keyed")


async def step() -> int:
    return 1


async def body(ctx, inputs):
    number, steps, hold = inputs
    started = time.time()
    if hold:
        await asyncio.sleep(hold)
    common.record(number, started, sum([await ctx.run_typed("step", step) for _ in range(steps)]))
    return number


@service.handler(name="run")
async def run(ctx: restate.Context, inputs: list) -> int:
    return await body(ctx, inputs)


@keyed.handler(name="run")
async def run_keyed(ctx: restate.ObjectContext, inputs: list) -> int:
    return await body(ctx, inputs)


app = restate.app([service, keyed])


async def measure(args, http, admin, ingress, endpoint):
    workload = args.workload

    async def request(method, url, payload):
        async with http.request(method, url, json=payload) as response:
            if not response.ok:
                raise RuntimeError(f"{url}: {response.status} {await response.text()}")
            return await response.json()

    async def call(number, send=False):
        key = common.key_of(workload, number)
        if workload == "gated":
            path = f"restate/scope/{key}/{'send' if send else 'call'}/Runs/run"
        else:
            path = (f"Keyed/{key}/run" if workload == "handover" else "Runs/run") + "/send" * send
        inputs = number, common.STEPS * (workload == "steps"), common.hold_of(workload, number)
        return await request("POST", f"{ingress}/{path}", inputs)

    async def query(sql):
        return (await request("POST", f"{admin}/query", {"query": sql}))["rows"]

    async def ready():
        try:
            await query("SELECT count(*) FROM sys_invocation_status")  # asks every partition
            return await request("POST", f"{admin}/deployments", {"uri": endpoint})
        except (RuntimeError, aiohttp.ClientError):
            return None

    async def finish_time():
        (row,) = await query(
            "SELECT count(*) AS done, max(completed_at) AS last FROM sys_invocation_status"
            " WHERE status = 'completed' AND completion_result = 'success'"
        )
        done = row["done"] == common.WARM_UP + args.n
        return done and datetime.fromisoformat(row["last"]).timestamp()

    await common.until(ready, 0.2)
    if workload == "gated":
        rule = {"pattern": "*", "limits": {"concurrency": common.LIMITS[workload]}}
        await request("PUT", f"{admin}/limits/rules", [rule])
        await asyncio.sleep(0.5)  # the rule reaches the partitions asynchronously
    await common.fan_out(call, range(-common.WARM_UP, 0), LANES)
    if workload == "latency":
        return await common.latencies(call, args.n)
    started = time.time()
    await common.fan_out(lambda number: call(number, send=True), range(args.n), LANES)
    await common.bodies_done(common.WARM_UP + args.n)
    return common.rate(args.n, started, await common.until(finish_time))


async def connect_and_measure(args, *ports):
    async with aiohttp.ClientSession(headers={"accept": "application/json"}) as http:
        return await measure(args, http, *(f"http://{common.HOST}:{port}" for port in ports))


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--partitions", type=int, default=1, help="Restate's own default is 24")
    args = common.parse("restate", parser, SIZES)
    (binary,) = common.INSTALL.glob("npm/node_modules/@restatedev/*-linux-*/bin/restate-server")

    with common.workspace() as root:
        node, admin, ingress, endpoint = common.free_ports(4)
        (root / "restate.toml").write_text(
            CONFIG.format(
                host=common.HOST,
                node=node,
                admin=admin,
                ingress=ingress,
                partitions=args.partitions,
                no_fsync=str(args.fsync == "off").lower(),
            )
        )
        granian = [
            sys.executable,
            "-m",
            "granian",
            "--interface",
            "asginl",
            "--http",
            "2",
            "--loop",
            "uvloop",
            "--workers",
            args.processes,
            "--no-ws",
            "--host",
            common.HOST,
            "--port",
            endpoint,
            f"{Path(__file__).stem}:app",
        ]
        with (
            common.server([binary, "--config-file", "restate.toml"], ingress, cwd=root),
            common.server(granian, endpoint, cwd=Path(__file__).parent),
        ):
            figures = uvloop.run(connect_and_measure(args, admin, ingress, endpoint))
        server = subprocess.check_output([binary, "--version"], text=True).strip()
        common.report(
            "restate",
            args,
            **figures,
            **common.verify(args),
            versions=[version("restate-sdk"), server],
        )


if __name__ == "__main__":
    main()
