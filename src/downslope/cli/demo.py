"""`downslope demo`."""

from downslope.cli import flags
from downslope.cli.common import Lang, running


def demo(report: flags.Report = None, lang: Lang = None) -> None:
    from downslope.api.demo import story

    with running(lang):
        for passage in story(report):
            print(passage, flush=True)
