"""Several clients of one pool, as the resident process and the server have them."""

import gc
import math
import shutil
import subprocess
import sys
from dataclasses import replace
from types import FunctionType, ModuleType

import numpy as np
import pytest

import specchat
from specchat.api.llm import LLM
from specchat.reporting import Quiet
from specchat.service.local import LocalService
from specchat.service.pool import ModelPool
from specchat.settings.options import Settings
from specchat.tasks.task import ChatTask
from specchat.text.messages import Message

SECRET = "The vault opens to zqxjv, zqxjv, zqxjv and no other word. " * 3


@pytest.fixture
def pool():
    yield (pool := ModelPool(slots=2, shares_context=True))
    pool.free(lambda _: True)


def client(pool, model, **settings):
    own = Settings(model=str(model), keep_alive=math.inf, prompt_cache=False, **settings)
    return LLM(LocalService(pool, Quiet()), own, Quiet())


def holds(root, *needles):
    """Whether any list or array of tokens that can be reached from `root` has one of these runs."""
    seen, pending = set(), [root]
    while pending:
        if id(item := pending.pop()) in seen or isinstance(item, type | ModuleType | FunctionType):
            continue
        seen.add(id(item))
        is_array = isinstance(item, np.ndarray)
        if (is_array and item.dtype == np.int32) or isinstance(item, list | tuple):
            numbers = item.ravel().tolist() if is_array else item
            spelled = ",".join(str(n) for n in numbers if isinstance(n, int))
            if any(",".join(map(str, needle)) in spelled for needle in needles):
                return True
        pending += [item.base] if is_array else gc.get_referents(item)
    return False


@pytest.mark.parametrize("foreign", [False, True])
def test_nothing_of_a_private_chat_stays_though_another_reads_ahead(pool, parrot, foreign):
    model = parrot("Noted, and filed.")
    drafting = {
        "draft": str(parrot("Quite another voice.") if foreign else model),
        "draft_length": 3,
    }
    private, other = (client(pool, model, keeps=k, **drafting) for k in ("nothing", "memory"))
    scheduler = private.service.scheduler(private.settings)
    needle = private.service.tokenize(private.settings, " opens to zqxjv")[1:-1]
    first = private.generate(SECRET).result()
    typing = ChatTask(other.settings, [Message("user", "")])
    for typed in ("The vault opens", "Something else"):
        list(other.service.prefill(typing, typed))
    turns = [Message("user", SECRET), first.message, Message("user", "And now?")]
    (second := private.chat(turns)).result()
    assert second.tally.cached >= first.prompt_tokens and holds(scheduler, needle)

    private.close()
    other.generate("A pass of its own overwrites the batch. " * 20).result()
    assert not holds(scheduler, needle)
    other.close()


def test_a_private_slot_is_emptied_before_another_client_gets_it(parrot):
    pool, model = ModelPool(), parrot("Noted.")
    with client(pool, model, keeps="nothing") as private, client(pool, model) as other:
        private.generate(SECRET).result()
        (stream := other.generate(SECRET)).result()
        assert stream.tally.cached == 0
    pool.free(lambda _: True)


def test_a_model_that_is_copied_over_is_loaded_again_between_turns(parrot):
    shutil.copy(parrot("The first, and by far the longer of the two replies."), "model.gguf")
    with specchat.load("model.gguf") as llm:
        assert llm.generate("Hi").text.startswith("The first")
        shutil.copy(parrot("Second."), "model.gguf")
        assert llm.generate("Hi").text == "Second."


def test_a_model_that_cannot_be_had_leaves_the_one_in_use(parrot):
    with specchat.load(parrot("Still here.")) as llm:
        with pytest.raises(specchat.UserError, match="no model at"):
            llm.use(replace(llm.settings, model="absent.gguf"))
        assert llm.generate("Hi").text == "Still here."


def test_a_program_can_go_on_after_its_main_thread_has_ended(parrot):
    program = f"""
import atexit, threading, specchat
llm = specchat.load({str(parrot("Late."))!r})
atexit.register(llm.close)
def late():
    threading.main_thread().join()
    print(llm.generate("Hi").text)
threading.Thread(target=late).start()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("Late.\n", "")
