"""Measures the parts of a loaded pair, for the benchmark."""

import statistics
import time
from collections.abc import Sequence

from specchat.api.llm import LLM
from specchat.decoding.contracts import Ask, Drafter, Feed, StateDrafter
from specchat.decoding.events import Request
from specchat.decoding.sampling import Sampler
from specchat.decoding.tally import Tally
from specchat.decoding.tokens import as_tokens
from specchat.drafters.grafted import GraftedDrafter
from specchat.runtime import catalogue, vocabularies
from specchat.runtime.profiles import record_speedup
from specchat.runtime.timing import pass_costs
from specchat.tasks.edit_parts import Part, every_row
from specchat.tasks.edit_request import edit_request

__all__ = ["Instruments", "record_speedup"]


class Instruments:
    def __init__(self, llm: LLM) -> None:
        self._llm, self._pair = llm, llm.pair
        self.setup = llm.pair.target.setup
        self.clear_caches, self.release_drafts = llm.pair.clear_caches, llm.pair.release_drafts
        self.load_draft, self.draft_model_name = llm.pair.load_draft, llm.pair.draft_model_name

    def drafts_at_hand(self) -> list[str]:
        return catalogue.drafts_at_hand(self._pair.weights)

    def read(self, prompt: Sequence[int]) -> None:
        self._pair.context.score([Feed(as_tokens(prompt))])

    def edit_request(self, text: str, instruction: str) -> Request:
        """`LLM.edit` would give a renaming to the parser."""
        whole = Part.of("code.py", text, every_row(text))
        return edit_request(self._pair, self._llm.settings, [whole], (), instruction)

    def pass_costs(self, prompt: Sequence[int], repeats: int = 3) -> dict[int, float]:
        return pass_costs(self._pair.context, as_tokens(prompt), 32, repeats)

    def compare(self, draft: str) -> tuple[str, float]:
        """How its vocabulary stands to the target's, and its share of the target's size."""
        if loaded := self.load_draft(draft):
            is_tuned = isinstance(loaded.drafter, GraftedDrafter)
            own = self._pair.tokenizer if is_tuned else loaded.model.tokenizer
            return vocabularies.describe(self._pair.tokenizer, own), loaded.drafter.weight
        return "the target's own", 0.0

    def agreement(self, draft: str, reply: Tally) -> tuple[float, float]:
        """The share of the reply that the draft guesses, and its median time for a guess."""
        self.clear_caches(target=False)
        drafter: Drafter = self._pair.drafters(draft)[0]
        request = reply.request
        sequence, origin = as_tokens([*request.prompt, *reply.tokens]), len(request.prompt)
        sampler = Sampler(request.sampling, request.seed, origin)
        right, times = 0, []
        for end in range(origin, len(sequence)):
            if isinstance(drafter, StateDrafter):
                self._pair.context.score([Feed(sequence[: end - 1], rows=0)])
            ask = Ask(sequence[:end], (), sampler, reference=request.reference, limit=1)
            started = time.perf_counter()
            (proposal,) = drafter.propose([ask])
            times.append(time.perf_counter() - started)
            right += any(guess.token == sequence[end] for guess in proposal.chain[:1])
        return right / len(times), statistics.median(times)
