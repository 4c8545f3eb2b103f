"""Sets of run ids, stored in pages.

Runs of about the same age share a page. They tend to come and go together, so a turn writes few
rows.
"""

from tidegate.processors.tables import Queues
from tidegate.schemas.keys import SERIAL_AT


def page_of(run_id: str) -> str:
    """A run's page: its serial number without the last two hex digits, so 256 to a page."""
    return run_id[SERIAL_AT:-2]


class RunSets:
    def __init__(self, pages: Queues[list[str]]) -> None:
        self.pages = pages

    def add(self, group: str, run_id: str) -> None:
        name = page_of(run_id)
        if page := self.pages.get(group, name):
            page.append(run_id)
            self.pages.update(group, name, page)
        else:
            self.pages.add(group, name, [run_id])

    def remove(self, group: str, run_id: str) -> None:
        name = page_of(run_id)
        page = self.pages.get(group, name)
        assert page is not None
        page.remove(run_id)
        if page:
            self.pages.update(group, name, page)
        else:
            self.pages.delete(group, name)

    def first(self, group: str) -> str | None:
        first = self.pages.first(group)
        return None if first is None else first[1][0]
