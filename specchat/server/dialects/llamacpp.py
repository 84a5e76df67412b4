"""llama.cpp's own routes: `/infill` for llama.vim and llama.vscode, `/completion` for Continue."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from specchat.api.events import Request, Round
from specchat.api.llm import LLM, ChatRequest
from specchat.api.serving import Job, variations
from specchat.server.bodies import InfillBody, NativeBody
from specchat.server.dialects.exchange import Exchange, check_size, infill
from specchat.server.refusals import RefusalError
from specchat.settings.defaults import PROSE_TEMP
from specchat.storage.files import TextFile
from specchat.text.encoding import Decoded


class _NativeExchange(Exchange):
    label = "completion"

    def __init__(self, llm: LLM, body: NativeBody) -> None:
        self._llm, self._body, self._model = llm, body, llm.public_name
        self._warming, self.stream = body.warming, bool(body.stream)
        self._truncated = False
        if body.seed == -1:
            body.seed = None

    def whole(self, job: Job, *others: Job) -> dict[str, Any] | list[dict[str, Any]]:
        records = [self._ending(each, each.tally.text) for each in (job, *others)]
        return records if others else records[0]

    def chunks(self, job: Job, round_: Round) -> list[dict[str, Any] | str]:
        text = "" if self._warming else round_.text
        part = {"index": job.index, "content": text, "stop": False}
        chunks: list[dict[str, Any] | str] = [part] if text else []
        return [*chunks, self._ending(job, "")] if round_.finish_reason else chunks

    def _ask(self, request: Request) -> None:
        body = self._body
        limits = partial(_LineLimits, body.n_indent, body.t_max_predict_ms / 1e3)
        # With no parser, any thinking stays in the text as the model wrote it.
        request = replace(request, rules=[*request.rules, limits], parser=None)
        bias = body.bias(len(self._llm.tokenizer.pieces))
        self.request, *more = variations(request, body.n or 1, bias)
        self.more = [] if self._warming else more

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
            "index": job.index,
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


class InfillExchange(_NativeExchange):
    label = "infill"

    def __init__(self, llm: LLM, data: bytes) -> None:
        super().__init__(llm, body := InfillBody.parse(data))
        prefix, settings = body.input_prefix + body.prompt, body.over(llm.settings)
        if settings.has_shape:
            field = "response_format" if body.response_format else "json_schema"
            raise RefusalError(400, f"'{field}' is not supported here. Leave it out.", field)
        others = [
            TextFile(Path(extra.filename), b"", Decoded(extra.text, "utf-8"))
            for extra in body.input_extra or ()
        ]
        if prefix or others or (llm.tokenizer.infill and body.input_suffix.strip()):
            job = infill(LLM(llm.host, settings), prefix, body.input_suffix, others)
            self._ask(job.request)
            self._truncated = bool(job.notices)
        if settings.temp is None:  # The first is greedy, and the others would only repeat it.
            self.more = [
                replace(r, sampling=replace(r.sampling, temp=PROSE_TEMP)) for r in self.more
            ]


class PromptExchange(_NativeExchange):
    """The client has applied the model's template, so control tokens' names are those tokens."""

    def __init__(self, llm: LLM, data: bytes) -> None:
        super().__init__(llm, body := NativeBody.parse(data))
        check_size(llm, "prompt", body.prompt)
        tokens = llm.tokenizer.started(llm.tokenizer.split(body.prompt, True))
        self._ask(llm.continuation(tokens, ChatRequest((), body.over(llm.settings))).request)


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
