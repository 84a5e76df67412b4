"""All that an `LLM` asks of a loaded pair.

Only plain data goes in and out, so that the pair may as well be in the resident process.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

from specchat.decoding.events import Event, Logprobs, Request
from specchat.decoding.reply import check_prompt
from specchat.decoding.tokens import as_tokens
from specchat.errors import UsageError
from specchat.models.names import lasting
from specchat.runtime import machine
from specchat.runtime.jobs import Drafting, Job
from specchat.runtime.prompt_cache import PromptCache
from specchat.runtime.scheduler import Scheduler
from specchat.settings.options import LoadSettings, Settings
from specchat.storage.cache import is_first_time
from specchat.storage.files import TextFile
from specchat.tasks import completion, tries
from specchat.tasks.chat import chat_request, format_of, prompt_for, text_request
from specchat.tasks.edit_parts import Part
from specchat.tasks.edit_request import edit_request, respelled_lines
from specchat.tasks.editing.rename import Renaming
from specchat.tasks.requests import ChatRequest, refuse_if_huge


class Host:
    """For the only user of a pair."""

    _patience: float | None = None

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler, self.pair = scheduler, scheduler.pair
        self.name, self.weights_name = self.pair.name, self.pair.weights.name
        self.capacity, self.reporter = self.pair.context.capacity, self.pair.reporter
        self._prompts: PromptCache | None = None

    def close(self) -> None:
        self.scheduler.shut_down()

    def check_open(self) -> None:
        self.pair.check_open()

    # What is loaded.

    @property
    def loaded(self) -> LoadSettings:
        return self.pair.settings

    def description(self) -> str:
        with self.scheduler.exclusive():
            return self.pair.described(self.loaded)

    def saved_name(self) -> str:
        return lasting(self.name)

    def public_name(self) -> str:
        return self.weights_name if PurePath(self.name).is_absolute() else self.name

    def longest_context(self) -> int:
        return self.pair.longest_context

    def sampling(self) -> Mapping[str, float]:
        return self.pair.sampling

    def thinks(self) -> bool:
        return format_of(self.pair).markers.thinks

    def is_recurrent(self) -> bool:
        return any(model.context.recurrent for model in self.pair.prefillers())

    def used_memory(self) -> int:
        return machine.used_memory()

    # Text and requests.

    def far_over(self, text: str) -> int:
        """If the text has far too many tokens to fit, a lower bound that is quick to find."""
        return self.pair.tokenizer.far_over(text, self.capacity) or 0

    def encode(self, text: str) -> list[int]:
        return self.pair.tokenizer.encode(text)

    def decode(self, tokens: Sequence[int]) -> str:
        return self.pair.tokenizer.decode(tokens)

    def prompt(self, asked: ChatRequest) -> str:
        chat_format = format_of(self.pair)
        return chat_format.template.unescaped(prompt_for(chat_format, asked).text)

    def tokens(self, asked: ChatRequest) -> list[int]:
        chat_format = format_of(self.pair)
        return chat_format.template.tokens(prompt_for(chat_format, asked).text)

    def checked(self, request: Request) -> Request:
        check_prompt(request.prompt, self.capacity, self.longest_context())
        return request

    def chat_request(self, asked: ChatRequest) -> Request:
        return self.checked(chat_request(self.pair, asked))

    def text_request(self, prompt: str | Sequence[int], asked: ChatRequest) -> Request:
        if isinstance(prompt, str):
            if asked.settings.system_prompt:
                raise UsageError(
                    "--raw has no place for a system prompt. Put it in the prompt itself."
                )
            refuse_if_huge(self.pair, prompt)
            prompt = self.encode(prompt)
        return self.checked(text_request(self.pair, prompt, asked))

    def completion(
        self,
        settings: Settings,
        around: tuple[str, str],
        name: str,
        context: Sequence[TextFile],
    ) -> completion.Completion:
        return completion.complete(self.pair, settings, *around, name, context)

    def beginnings(self, request: Request, places: Sequence[Logprobs]) -> list[tries.Beginning]:
        return tries.beginnings(request, places, self.pair.tokenizer)

    def scoring(
        self, request: Request, written: Sequence[int], text: str, after: str
    ) -> tuple[Request, int]:
        return tries.scoring(request, written, text, after, self.pair.tokenizer)

    def edit_request(
        self,
        settings: Settings,
        parts: Sequence[Part],
        written: Sequence[str],
        instruction: str,
        context: Sequence[TextFile],
    ) -> tuple[Request, dict[str, str]]:
        """For the first part that is not written, with the lines that the tokenizer respells."""
        renaming = Renaming.of(instruction, (part.body for part in parts))
        request = edit_request(self.pair, settings, parts, written, instruction, context, renaming)
        return request, respelled_lines(self.pair.tokenizer, parts[len(written)].body)

    # Decoding.

    def submit(self, request: Request, settings: Settings) -> Job:
        job = Job(
            request, drafting=Drafting(settings.draft, settings.draft_length, settings.lookup)
        )
        job.user, job.prompts = self, self._prompts
        self.scheduler.submit(job)
        return job

    def next_event(self, job: Job) -> tuple[Event | None, int]:
        """With the number of the prompt's tokens that needed no reading."""
        event = self.scheduler.next_event(job, self._patience)
        if isinstance(event, Exception):
            raise event
        return event, job.cached

    def cancel(self, job: Job) -> None:
        job.cancelled = True

    def read_ahead(self, tokens: Sequence[int], restore: bool) -> bool:
        """Read on in `tokens` for one pass. False once there is nothing to read, or no leisure."""
        with self.scheduler.idle_slot(as_tokens(tokens), self) as slot:
            if slot is None or self.scheduler.load() != ([], 0):
                return False
            if self._prompts and restore:
                self._prompts.restore(tokens, slot)
            models = self.pair.prefillers()
            return any(True for model in models for _ in model.read(as_tokens(tokens), slot))

    # What is kept.

    def keep_prompts(self, limit: float, least_s: float, saving: bool) -> None:
        self._prompts = self._prompts or PromptCache(self.pair.prefillers, limit, least_s)
        self._prompts.saving = saving
        self._share_prompts()

    def store_conversation(self, tokens: Sequence[int], owner: str, last: bool) -> None:
        """If it is the `last` use of the model, the prompt takes the weights' memory."""
        with self.scheduler.idle_slot(as_tokens(tokens), self) as slot:
            if self._prompts and slot is not None:
                if last:
                    self._release_weights()
                self._prompts.store_conversation(tokens, owner, slot)

    def remember(self, texts: Sequence[str]) -> None:
        self.pair.remember(texts)

    def relieve_memory(self) -> None:
        with self.scheduler.exclusive():
            self.pair.relieve_memory()

    def use_draft(self, draft: str) -> None:
        with self.scheduler.exclusive():
            self.pair.use_draft(draft)

    def use_draft_length(self, length: int | None) -> None:
        self.pair.settings = replace(self.pair.settings, draft_length=length)

    def newly_idle(self, draft: str) -> str | None:
        name = self.pair.draft_model_name(draft)
        return name if is_first_time(str(name), self.pair.weights.path) else None

    def _share_prompts(self) -> None:
        """The scheduler uses them for a server's jobs, and stores them when it shuts down."""
        self.scheduler.prompts = self._prompts

    def _release_weights(self) -> None:
        self.pair.release_weights()


class SharedHost(Host):
    """For one of a pair's users. Each drafts in its own way, and leaves the pair loaded."""

    _patience = 0.5  # Seconds. A command that waits for a slot must still heed Ctrl-C.

    def __init__(
        self, scheduler: Scheduler, wanted: LoadSettings, private: bool, leave: Callable[[], None]
    ) -> None:
        """A `private` user leaves nothing of its prompts behind."""
        super().__init__(scheduler)
        self._wanted, self._private, self._leave = wanted, private, leave

    @property
    def loaded(self) -> LoadSettings:
        return self._wanted

    def use_draft(self, draft: str) -> None:
        super().use_draft(draft)
        self._wanted = replace(self._wanted, draft=draft)

    def use_draft_length(self, length: int | None) -> None:
        self._wanted = replace(self._wanted, draft_length=length)

    def close(self) -> None:
        try:
            self.scheduler.dismiss(self, self._prompts, self._private)
        finally:
            self._leave()

    def _share_prompts(self) -> None:
        pass

    def _release_weights(self) -> None:
        pass
