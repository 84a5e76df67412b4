"""llama.cpp's `/infill`, as llama.vim and llama.vscode call it."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from specchat.api.llm import LLM
from specchat.decoding.events import Request, Round
from specchat.runtime.pair import Pair
from specchat.runtime.scheduler import Job
from specchat.server.bodies import InfillBody
from specchat.server.openai import model_id
from specchat.settings.options import Settings
from specchat.storage.files import TextFile
from specchat.text.encoding import Decoded


class InfillExchange:
    label = "infill"

    def __init__(self, pair: Pair, defaults: Settings, data: bytes) -> None:
        self._body = body = InfillBody.parse(data)
        self._model = model_id(pair)
        self._warming = body.n_predict == 0  # Editors send their context ahead, to be cached.
        self.stream = bool(body.stream)
        self.request: Request | None = None
        self._truncated = False

        if body.n_predict not in (None, -1):
            body.max_tokens = body.n_predict or 1
        if body.seed == -1:
            body.seed = None
        prefix = body.input_prefix + body.prompt
        others = [
            TextFile(Path(extra.filename), b"", Decoded(extra.text, "utf-8"))
            for extra in body.input_extra or ()
        ]
        if prefix or others or (pair.tokenizer.infill and body.input_suffix.strip()):
            llm = LLM(pair, body.over(defaults))
            job = llm.complete(prefix, suffix=body.input_suffix, context=others)
            limits = partial(_LineLimits, body.n_indent, body.t_max_predict_ms / 1e3)
            self.request = replace(job.request, rules=[*job.request.rules, limits])
            self._truncated = bool(job.notices)

    def whole(self, job: Job) -> dict[str, Any]:
        return self._ending(job, job.tally.text)

    def chunks(self, job: Job, round_: Round) -> list[dict[str, Any] | str]:
        text = "" if self._warming else round_.text
        chunks: list[dict[str, Any] | str] = [{"content": text, "stop": False}] if text else []
        return [*chunks, self._ending(job, "")] if round_.finish_reason else chunks

    def _ending(self, job: Job, text: str) -> dict[str, Any]:
        tally, prompt = job.tally, len(job.tally.request.prompt)
        count = 0 if self._warming else len(tally.tokens)
        timings = {
            "cache_n": job.cached,
            **_timing("prompt", prompt - job.cached, tally.ttft_s or 0),
            **_timing("predicted", count, tally.decode_s),
            "draft_n": tally.drafted,
            "draft_n_accepted": tally.accepted,
        }
        record = {
            "content": "" if self._warming else text,
            "model": self._model,
            "stop": True,
            "stop_type": "limit" if tally.finish_reason == "length" else "eos",
            "tokens_predicted": count,
            "tokens_evaluated": prompt,
            "tokens_cached": prompt + count,
            "truncated": self._truncated,
            "timings": timings,
        }
        if not self._body.response_fields:
            return record
        flat = record | {f"timings/{name}": value for name, value in timings.items()}
        return {name: flat[name] for name in self._body.response_fields if name in flat}


class _LineLimits:
    """Ends before a line that is indented too little, or at a line's end once time is up."""

    def __init__(self, least_indent: int, seconds: float) -> None:
        self._least_indent, self._seconds = least_indent, seconds
        self._started: float | None = None
        self._indent: str | None = None  # Held while a new line is still blank.

    def feed(self, text: str) -> tuple[str, bool]:
        self._started = self._started or time.monotonic()
        shown = ""
        for char in text:
            if self._indent is not None and char in " \t":
                self._indent += char
                continue
            if self._indent is not None and char != "\n" and len(self._indent) < self._least_indent:
                return shown, True
            shown += self.flush() + char
            if char == "\n":
                if 0 < self._seconds < time.monotonic() - self._started:
                    return shown, True
                self._indent = ""
        return shown, False

    def flush(self) -> str:
        held, self._indent = self._indent or "", None
        return held


def _timing(name: str, tokens: int, seconds: float) -> dict[str, float]:
    return {
        f"{name}_n": tokens,
        f"{name}_ms": 1e3 * seconds,
        f"{name}_per_token_ms": 1e3 * seconds / tokens if tokens else 0,
        f"{name}_per_second": tokens / seconds if seconds else 0,
    }
