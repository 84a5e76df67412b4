"""The routes. The event loop only moves bytes: tokenising and decoding have their own threads."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import TypeAlias

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.requests import Request as Call
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from specchat.decoding.events import Round, Status
from specchat.errors import UserError
from specchat.server.access import EXCHANGE, AccessLog
from specchat.server.bodies import parsed
from specchat.server.dialects import embeddings, ollama_models, tokens
from specchat.server.dialects.anthropic import MessagesExchange, count_tokens
from specchat.server.dialects.exchange import Chunk, Exchange
from specchat.server.dialects.llamacpp import InfillExchange, PromptExchange
from specchat.server.dialects.ollama import OllamaExchange
from specchat.server.dialects.openai import chat_exchange, completion_exchange
from specchat.server.dialects.responses import ResponsesExchange
from specchat.server.guard import Guard
from specchat.server.metrics import Metrics
from specchat.server.models import Models, ServedModel
from specchat.server.refusals import RefusalError, is_ollamas
from specchat.server.traffic import Traffic
from specchat.text.messages import whole_characters

BODY_LIMIT = 64 << 20
_BODY_TIMEOUT, _LONGEST_SILENCE = 30, 3  # Seconds.
_NOTHING = Round((), (), (), Status.PLAIN, 0, 0, 0, 0, finish_reason="stop")

Protocol: TypeAlias = Callable[[ServedModel, bytes], Exchange]
Outbox: TypeAlias = asyncio.Queue[tuple[int, Round | Exception]]


def make_app(
    models: Models, traffic: Traffic, api_key: str | None, origins: Collection[str]
) -> Starlette:
    handlers = _Routes(models, traffic)
    protocols: dict[str, Protocol] = {
        "/v1/chat/completions": chat_exchange,
        "/v1/completions": completion_exchange,
        "/v1/messages": MessagesExchange,
        "/v1/responses": ResponsesExchange,
        "/infill": InfillExchange,
        "/completion": PromptExchange,
        "/api/chat": partial(OllamaExchange, is_chat=True),
        "/api/generate": partial(OllamaExchange, is_chat=False),
    }
    questions = {
        "/v1/messages/count_tokens": count_tokens,
        "/apply-template": tokens.apply_template,
        "/tokenize": tokens.tokenize,
        "/detokenize": tokens.detokenize,
    }
    about_all = [
        ("POST", "/v1/embeddings", embeddings.openai_embeddings),
        ("POST", "/api/embed", embeddings.ollama_embeddings),
        ("POST", "/api/show", ollama_models.show),
        ("GET", "/api/tags", ollama_models.tags),
        ("GET", "/api/ps", ollama_models.running),
        ("GET", "/api/version", ollama_models.version),
    ]
    routes = [
        *(Route(path, partial(handlers.tell, q), methods=[verb]) for verb, path, q in about_all),
        *(
            Route(path, partial(handlers.reply, p), methods=["POST"])
            for path, p in protocols.items()
        ),
        *(
            Route(path, partial(handlers.answer, q), methods=["POST"])
            for path, q in questions.items()
        ),
        Route("/props", partial(handlers.answer, tokens.properties)),
        Route("/v1/models", handlers.models),
        Route("/v1/models/{name:path}", handlers.models),
        Route("/health", handlers.health),
        Route("/", handlers.health),  # Ollama's clients look here first.
        Route("/metrics", handlers.metrics),
    ]
    cors = {"allow_origins": origins, "allow_methods": ["*"], "allow_headers": ["*"]}
    middleware = [Middleware(CORSMiddleware, **cors)] if origins else []  # type: ignore[arg-type]
    middleware.append(Middleware(Guard, api_key, origins))
    middleware.insert(0, Middleware(AccessLog))
    return Starlette(False, routes, middleware, {HTTPException: _no_route})


class _Routes:
    def __init__(self, models: Models, traffic: Traffic) -> None:
        self._models, self._traffic, self._metrics = models, traffic, Metrics(traffic)
        self._loading = ThreadPoolExecutor(256)  # A wait for one model holds up no other's request.
        self._tokenising = ThreadPoolExecutor(2)
        self._watchers: set[asyncio.Task[None]] = set()
        self._started = int(time.time())

    async def health(self, _: Call) -> Response:
        return JSONResponse({"status": "ok"})

    async def metrics(self, _: Call) -> Response:
        return Response(self._metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def models(self, call: Call) -> Response:
        names = self._models.names()
        about = {"object": "model", "created": self._started, "owned_by": "specchat"}
        if not call.path_params:
            return JSONResponse({"object": "list", "data": [{"id": n, **about} for n in names]})
        if (name := call.path_params["name"]) not in names:
            return RefusalError(
                404, f"This server has only {', '.join(names)}.", "model"
            ).response()
        return JSONResponse({"id": name, **about})

    async def tell(self, question: Callable[[Models, bytes], Chunk], call: Call) -> Response:
        """What needs no pair."""
        try:
            data = await _read_body(call)
            return await asyncio.to_thread(lambda: JSONResponse(question(self._models, data)))
        except Exception as error:
            return RefusalError.of(error).response(call.url.path)

    async def answer(self, question: Callable[[ServedModel, bytes], Chunk], call: Call) -> Response:
        try:
            with contextlib.ExitStack() as borrowed:
                data = await _read_body(call)
                llm = await self._model_for(data, borrowed)
                return JSONResponse(await asyncio.to_thread(question, llm, data))
        except Exception as error:
            return RefusalError.of(error).response(call.url.path)

    async def reply(self, protocol: Protocol, call: Call) -> ASGIApp:
        async def respond(scope: Scope, receive: Receive, send: Send) -> None:
            with contextlib.ExitStack() as borrowed:  # Until the last byte is sent.
                response = await self._response(protocol, call, borrowed)
                await response(scope, receive, send)

        return respond

    async def _model_for(
        self, data: bytes, borrowed: contextlib.ExitStack, named: ollama_models.Named | None = None
    ) -> ServedModel:
        def borrow() -> ServedModel:
            name = None
            with contextlib.suppress(ValueError, RecursionError, AttributeError):
                name = json.loads(data).get("model")  # A bad body is its protocol's to refuse.
            if named:
                name = ollama_models.found_among(named.model, self._models.names())
            try:
                llm = self._models.open(name, keep_s=named.keep_s if named else None)
            except UserError as error:
                raise RefusalError(503, str(error), "model") from None
            borrowed.callback(self._loading.submit, llm.close)
            return llm

        return await asyncio.get_running_loop().run_in_executor(self._loading, borrow)

    async def _response(
        self, protocol: Protocol, call: Call, borrowed: contextlib.ExitStack
    ) -> Response:
        try:
            data = await _read_body(call)
            named = parsed(ollama_models.Named, data) if is_ollamas(call.url.path) else None
            if named and named.unloads:
                return JSONResponse(
                    await asyncio.to_thread(ollama_models.unload, self._models, named)
                )
            build = partial(protocol, await self._model_for(data, borrowed, named), data)
            exchange = await asyncio.get_running_loop().run_in_executor(
                self._tokenising, copy_context().run, build
            )
            outbox = self._start(exchange, call)
            if exchange.stream:
                headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
                return StreamingResponse(
                    _events(exchange, outbox), 200, headers, exchange.media_type
                )
            async for _ in _rounds(exchange, outbox):
                pass
            return JSONResponse(await asyncio.to_thread(exchange.whole))
        except Exception as error:
            return RefusalError.of(error).response(call.url.path)

    def _start(self, exchange: Exchange, call: Call) -> Outbox:
        """Rounds wait in the outbox, so that a slow reader holds up nobody else."""
        outbox: Outbox = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def deliver(index: int, event: Round | Exception) -> None:
            if isinstance(event, Round):
                self._metrics.observe(exchange.tallies[index])
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(outbox.put_nowait, (index, event))

        async def watch() -> None:
            while (await call.receive())["type"] != "http.disconnect":
                pass
            exchange.has_left = not all(reply.is_over for reply in exchange.replies)
            for reply in exchange.replies:
                reply.close()
            outbox.put_nowait((0, ClientDisconnect()))

        self._traffic.start(exchange, deliver)
        call.scope[EXCHANGE] = exchange
        if not exchange.replies:
            outbox.put_nowait((0, exchange.refusal or _NOTHING))
        self._watchers.add(watcher := asyncio.create_task(watch()))
        watcher.add_done_callback(self._watchers.discard)
        return outbox


async def _read_body(call: Call) -> bytes:
    too_large = RefusalError(413, f"The body is over {BODY_LIMIT >> 20} MiB. Send less text.")
    if int(call.headers.get("content-length", 0)) > BODY_LIMIT:
        raise too_large
    data = bytearray()
    try:
        async with asyncio.timeout(_BODY_TIMEOUT):
            async for part in call.stream():
                data += part
                if len(data) > BODY_LIMIT:
                    raise too_large
    except TimeoutError:
        raise RefusalError(408, f"The body took over {_BODY_TIMEOUT} s to arrive.") from None
    return whole_characters(data.decode(errors="replace")).encode()


async def _rounds(exchange: Exchange, outbox: Outbox) -> AsyncIterator[tuple[int, Round | None]]:
    """None stands for a second with no round."""
    unfinished = len(exchange.tallies)
    while unfinished:
        try:
            async with asyncio.timeout(1):
                index, event = await outbox.get()
        except TimeoutError:
            yield 0, None
            continue
        if isinstance(event, Exception):
            raise RefusalError.of(event, running=True)
        yield index, event
        unfinished -= bool(event.finish_reason)


async def _events(exchange: Exchange, outbox: Outbox) -> AsyncIterator[str]:
    """A queue, a long prefill or a long argument must not look like a dead connection."""
    sent_at = time.monotonic()
    try:
        if chunks := exchange.opening():
            yield "".join(map(exchange.framed, chunks))
        async for index, round_ in _rounds(exchange, outbox):
            text = "".join(map(exchange.framed, exchange.chunks(index, round_) if round_ else ()))
            if text or time.monotonic() - sent_at > _LONGEST_SILENCE:
                yield text or exchange.framed(exchange.keep_alive())
                sent_at = time.monotonic()
    except RefusalError as refusal:
        yield exchange.framed(exchange.failure(refusal))


async def _no_route(call: Call, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    routes = (
        "/v1/chat/completions, /v1/messages, /v1/responses, /v1/completions, /api/chat or /infill"
    )
    return RefusalError(error.status_code, f"{error.detail}. POST to {routes}.").response(
        call.url.path
    )
