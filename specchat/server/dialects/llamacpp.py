"""llama.cpp's own routes: `/infill` for llama.vim and llama.vscode, `/completion` for Continue."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from specchat.decoding.events import Round
from specchat.server.bodies import InfillBody, NativeBody
from specchat.server.dialects.exchange import Exchange, for_infill, variations
from specchat.server.models import ServedModel
from specchat.server.refusals import RefusalError
from specchat.settings.defaults import PROSE_TEMP
from specchat.storage.files import TextFile
from specchat.tasks.task import CompletionTask, Task, TextTask
from specchat.text.encoding import Decoded


class _NativeExchange(Exchange):
    label = "completion"

    def __init__(self, llm: ServedModel, body: NativeBody, tasks: list[Task]) -> None:
        self._body, self._warming = body, body.warming
        limits = body.n_indent, body.t_max_predict_ms / 1e3
        tasks = [replace(task, line_limits=limits) for task in tasks[: 1 if body.warming else None]]
        super().__init__(llm, tasks, body.stream)

    def whole(self) -> dict[str, Any] | list[dict[str, Any]]:
        records = [self._ending(index, tally.text) for index, tally in enumerate(self.tallies)]
        return records if records[1:] else records[0]

    def chunks(self, index: int, round_: Round) -> list[dict[str, Any] | str]:
        text = "" if self._warming else round_.text
        part = {"index": index, "content": text, "stop": False}
        chunks: list[dict[str, Any] | str] = [part] if text else []
        return [*chunks, self._ending(index, "")] if round_.finish_reason else chunks

    def _ending(self, index: int, text: str) -> dict[str, Any]:
        prompt = len((tally := self.tallies[index]).request.prompt)
        count = 0 if self._warming else len(tally.tokens)
        timings = {
            "cache_n": tally.cached,
            **_timing("prompt", prompt - tally.cached, tally.ttft_s or 0),
            **_timing("predicted", count, tally.decode_s),
            "draft_n": tally.drafted,
            "draft_n_accepted": tally.accepted,
        }
        record = {
            "index": index,
            "content": "" if self._warming else text,
            "model": self.llm.public_name,
            "stop": True,
            "stop_type": "limit" if tally.finish_reason == "length" else "eos",
            "tokens_predicted": count,
            "tokens_evaluated": prompt,
            "tokens_cached": prompt + count,
            "truncated": bool(tally.request.notices),
            "timings": timings,
        }
        if not self._body.response_fields:
            return record
        flat = record | {f"timings/{name}": value for name, value in timings.items()}
        return {name: flat[name] for name in self._body.response_fields if name in flat}


class InfillExchange(_NativeExchange):
    label = "infill"

    def __init__(self, llm: ServedModel, data: bytes) -> None:
        body, tasks = InfillBody.parse(data), []
        prefix, settings = body.input_prefix + body.prompt, body.over(llm.settings)
        if settings.has_shape:
            field = "response_format" if body.response_format else "json_schema"
            raise RefusalError(400, f"'{field}' is not supported here. Leave it out.", field)
        others = [
            TextFile(Path(extra.filename), b"", Decoded(extra.text, "utf-8"))
            for extra in body.input_extra or ()
        ]
        if prefix or others or (llm.tokenizer.infill and body.input_suffix.strip()):
            task = CompletionTask(for_infill(llm, settings), prefix, body.input_suffix, "", others)
            tasks = variations(llm, body, task)
        if settings.temp is None:  # The first is greedy, and the others would only repeat it.
            tasks[1:] = [
                replace(t, settings=t.settings.with_given(temp=PROSE_TEMP)) for t in tasks[1:]
            ]
        super().__init__(llm, body, tasks)


class PromptExchange(_NativeExchange):
    """The client has applied the model's template, so control tokens' names are those tokens."""

    def __init__(self, llm: ServedModel, data: bytes) -> None:
        body = NativeBody.parse(data)
        task = TextTask(body.over(llm.settings), body.prompt, is_rendered=True)
        super().__init__(llm, body, variations(llm, body, task))


def _timing(name: str, tokens: int, seconds: float) -> dict[str, float]:
    return {
        f"{name}_n": tokens,
        f"{name}_ms": 1e3 * seconds,
        f"{name}_per_token_ms": 1e3 * seconds / tokens if tokens else 0,
        f"{name}_per_second": tokens / seconds if seconds else 0,
    }
