"""The first release's functions and classes whose successors take other arguments."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from specchat.api.files import CompletionStream
from specchat.api.llm import LLM
from specchat.backends.placement import Placement
from specchat.decoding.events import Event, Request
from specchat.decoding.pacer.pacer import PacerProfile
from specchat.decoding.reply import check_prompt
from specchat.decoding.tally import Tally
from specchat.runtime import loading
from specchat.runtime.pair import Pair
from specchat.runtime.profiles import save_profile
from specchat.settings.options import Backend, Settings
from specchat.tasks.completion import Completion
from specchat.terminal import display
from specchat.terminal.editor import suggestions


@dataclass(frozen=True, init=False)
class Weights(loading.Weights):
    def __init__(
        self, name: str, path: Path, placement: Placement, backend: Backend | None = None
    ) -> None:
        super().__init__(
            name, path, placement, backend or ("pytorch" if path.is_dir() else "llamacpp")
        )


class Suggester(suggestions.Suggester):
    def __init__(self, pair: Pair, changed: Callable[[], None]) -> None:
        super().__init__(changed)
        self._llm = LLM(pair, Settings())

    def start(self, build: Callable[[], Completion], delay: float = 0) -> None:  # type: ignore[override]
        llm = self._llm
        super().start(
            lambda: CompletionStream(llm.pair, llm.settings, build(), ("", ""), None), delay
        )


def check_length(pair: Pair, request: Request) -> None:
    check_prompt(request.prompt, pair.context.capacity)


def save_experience(path: Path, experience: PacerProfile) -> None:
    save_profile(path, experience)


def show_reply(
    pair: Pair,
    request: Request,
    settings: Settings,
    kind: display.Kind,
    tally: Tally | None = None,
    events: Iterable[Event] | None = None,
) -> Tally:
    stream = LLM(pair, settings).stream(request)
    stream.tally, stream._events = tally or stream.tally, iter(events) if events else None
    return display.show(stream, kind)
