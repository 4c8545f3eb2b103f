import asyncio
import socketserver
import threading

from tidegate import App, Simulation


class Shout(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.readline().upper())


def test_a_simulated_step_can_call_a_real_server_in_no_virtual_time():
    app = App("sockets")

    async def call(port: int) -> str:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"hello\n")
        line = await reader.readline()
        writer.close()
        return line.decode()

    @app.workflow
    async def ask(ctx, port: int) -> str:
        return await ctx.step("call", call, port, timeout="20s")

    with socketserver.TCPServer(("127.0.0.1", 0), Shout) as server, Simulation(app) as sim:
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert sim.start(ask, server.server_address[1]).result() == "HELLO\n"
        assert sim.now == 0
