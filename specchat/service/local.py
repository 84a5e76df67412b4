"""The service in the process that has the models."""

import os
import threading
from collections.abc import Generator, Iterator
from functools import partial

from specchat.decoding.events import Event, Request
from specchat.errors import UserError, closed
from specchat.loading.pair import Drafting
from specchat.reporting import Reporter
from specchat.runtime.jobs import Job
from specchat.runtime.prompt_cache import Expected
from specchat.runtime.scheduler import Scheduler
from specchat.service.pool import LoadedModel, ModelPool, weights_of
from specchat.service.protocol import Info, Rendered
from specchat.settings.options import Settings
from specchat.storage import prompts
from specchat.tasks.chat import format_of, known_start, rendered
from specchat.tasks.requests import refuse_if_huge
from specchat.tasks.running import events_for
from specchat.tasks.task import ChatTask, CompletionTask, Task, TaskEvent


class LocalService:
    """A `Service`. Several may share a pool, and the scheduler knows each as a user."""

    def __init__(self, pool: ModelPool, reporter: Reporter) -> None:
        self._pool, self._reporter = pool, reporter
        self._model: LoadedModel | None = None
        self._settings, self._closed = Settings(), False
        self._lock = threading.Lock()

    def scheduler(self, settings: Settings) -> Scheduler:
        """That of the model which the settings name, for a caller in this process."""
        with self._lock:
            if self._closed:
                raise closed(self._settings.model)
            is_same = weights_of(settings) == weights_of(self._settings)
            if not (self._model and is_same and not self._model.has_changed):
                self._leave()
                self._model = self._pool.take(settings, self._reporter)
                if settings.prompt_cache:  # The limit may be lower than when they were stored.
                    prompts.trim(settings.prompt_cache_size * 1e9)
            self._settings = settings
            return self._model.scheduler

    def info(self, settings: Settings) -> Info:
        scheduler = self.scheduler(settings)
        pair, drafting = scheduler.pair, self._drafting(scheduler, settings)
        return Info(
            name=settings.model or pair.name,
            weights_name=pair.weights.name,
            path=pair.weights.path,
            description=pair.describe(drafting),
            draft=drafting.draft.name if drafting.draft else None,
            capacity=pair.context.capacity,
            longest_context=pair.longest_context,
            sampling=pair.sampling,
            pid=os.getpid(),
        )

    def run(self, task: Task) -> Generator[TaskEvent, None, None]:
        scheduler = self._scheduler_for(task)
        drafting = self._drafting(scheduler, task.settings, isinstance(task, CompletionTask))

        def decode(request: Request) -> Iterator[Event]:
            if self._closed:
                raise closed(self._settings.model)
            return scheduler.run(Job(request, drafting, task.settings, self))

        yield from events_for(scheduler.pair, task, decode)

    def render(self, task: ChatTask) -> Rendered:
        text, tokens = rendered(pair := self._scheduler_for(task).pair, task)
        return Rendered(text, len(tokens), format_of(pair).markers.thinks)

    def tokenize(self, settings: Settings, text: str) -> list[int]:
        refuse_if_huge(pair := self.scheduler(settings).pair, text)
        return pair.tokenizer.encode(text)

    def prefill(self, task: ChatTask, typed: str) -> Generator[None, None, None]:
        if not self._model or self._model.has_changed:  # A load would write over the user's typing.
            return
        scheduler = self._scheduler_for(task)
        pair, drafting = scheduler.pair, self._drafting(scheduler, task.settings)
        # A recurrent model would have to read much again after each correction.
        is_recurrent = any(model.context.recurrent for model in pair.prefillers(drafting))
        for begun in dict.fromkeys(("", "" if is_recurrent else typed)):
            if len(tokens := known_start(pair, task, begun)):
                yield from scheduler.prefill(tokens, drafting, task.settings, self, not begun)

    def store(self, task: ChatTask, conversation: str, now: bool) -> None:
        scheduler = self._scheduler_for(task)
        wanted = Expected(known_start(scheduler.pair, task), task.settings, self, 0, conversation)
        scheduler.call(partial(scheduler.store, wanted, now))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._leave()
        self._pool.expire()

    def _scheduler_for(self, task: Task) -> Scheduler:
        scheduler = self.scheduler(task.settings)
        if isinstance(task, ChatTask) and any(message.images for message in task.messages):
            try:
                scheduler.pair.load_projector(task.settings.offline, self._reporter, scheduler.call)
            except UserError:
                if task.messages[-1].images and task.messages[-1].role == "user":
                    raise  # Earlier ones get placeholders.
        return scheduler

    def _drafting(
        self, scheduler: Scheduler, settings: Settings, is_code: bool = False
    ) -> Drafting:
        return scheduler.pair.drafting(settings, self._reporter, is_code, scheduler.call)

    def _leave(self) -> None:
        """A model that is not kept stores its prompts as it closes, when it has memory to spare."""
        model, self._model, keep_s = self._model, None, self._settings.keep_alive or 0
        if model:
            try:
                model.scheduler.call(partial(model.scheduler.dismiss, self, keep_s > 0))
                model.scheduler.prompts.wait()
            finally:
                self._pool.give_back(model, keep_s)
