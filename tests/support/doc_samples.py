"""Runs a page's Python samples: `python -m tests.support.doc_samples PAGE FOLDER [BROKERS]`.

They share one namespace. It can also be imported under the name of the page's app, or of a file
that the page names, as if the reader had saved the samples there. A client gets a node and a worker
for its app, as it is declared by then.
"""

import os
import re
import sys
import textwrap
import uuid
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType

import tidegate

_SAMPLE = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def samples(page):
    """Each begins with blank lines, so that a traceback has the page's own line numbers."""
    text = page.read_text()
    return [
        "\n" * text.count("\n", 0, found.start(2)) + textwrap.dedent(found[2])
        for found in _SAMPLE.finditer(text)
    ]


def uses_client(page):
    return any("Client(" in each for each in samples(page))


def serve_clients(brokers, folder, cleanup):
    from tests.support.processes import ThreadNode
    from tests.support.served_app import thread_worker
    from tidegate.topology.settings import Settings

    os.environ["TIDEGATE_BROKERS"] = brokers
    served, serving = {}, cleanup.enter_context(ExitStack())
    suffix, declare = uuid.uuid4().hex[:8], tidegate.App.__init__

    def with_own_topics(app, name, **options):
        declare(app, f"{name}-{suffix}", **options)

    def serve(app):
        declared = list(app.catalog.workflows.values())
        if served.get("workflows") != declared:
            served["workflows"] = declared
            serving.close()
            settings = Settings(brokers, folder / app.name, partitions=2)
            node = ThreadNode(app.catalog, settings)
            serving.callback(node.stop)
            node.ready()
            serving.enter_context(thread_worker(app, settings))

    def served_first(connect):
        def with_node(client, app, *others, **options):
            serve(app)
            connect(client, app, *others, **options)

        return with_node

    tidegate.App.__init__ = with_own_topics
    for kind in (tidegate.Client, tidegate.AsyncClient):
        kind.__init__ = served_first(kind.__init__)


def run(page, folder, brokers=None):
    module = ModuleType("__main__")
    names = re.findall(r"App\(\"(\w+)\"|`(\w+)\.py`", page.read_text())
    imported = re.findall(r"^from (\w+) import", "\n".join(samples(page)), re.MULTILINE)
    own = ({name for pair in names for name in pair} & set(imported)) - set(sys.modules)
    with ExitStack() as cleanup:
        if brokers:
            serve_clients(brokers, folder, cleanup)
        sys.modules.update(dict.fromkeys([*own, "__main__"], module))
        os.chdir(folder)
        for sample in samples(page):
            exec(compile(sample, page, "exec"), vars(module))
            # A sample that defines a test has to pass it.
            for name in re.findall(r"^def (test_\w+)\(\)", sample, re.MULTILINE):
                getattr(module, name)()


if __name__ == "__main__":
    run(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), *sys.argv[3:])
