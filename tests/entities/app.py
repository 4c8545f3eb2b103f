"""An entity that notes the numbers which it is sent, continues as it goes, and ends when idle."""

from pydantic import BaseModel

from tidegate import App, Context, Singleton, WaitTimeout

PER_LAP = 50
IDLE_SECONDS = 2

# Workers die here by no fault of their runs, so none is to be parked for it.
app = App("entities", keep_runs="5s", max_crashes=1000)


class Counter(BaseModel):
    key: int
    spans: list[tuple[int, int]] = []  # what this run has read, as ranges


async def handle() -> None: ...


@app.workflow(singleton=Singleton("skip", key="key"), signals={"add": int})
async def entity(ctx: Context, state: Counter) -> Counter:
    for _ in range(PER_LAP):
        try:
            n = await ctx.wait_for_signal("add", timeout=IDLE_SECONDS)
        except WaitTimeout:
            return state
        await ctx.step(f"{state.key}:{n}", handle)
        follows = state.spans and state.spans[-1][1] == n
        state.spans.append((state.spans.pop()[0] if follows else n, n + 1))
    await ctx.continue_as_new(state)
