import json
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from itertools import zip_longest

import pytest

import specchat
from specchat.api.options import LoadOptions
from specchat.settings.options import DISPLAY, LOG, OPTIONS, RECALL, names_in
from tests.support.command import as_json, output
from tests.support.command import specchat as command
from tests.support.models.parrot import parrot_folder
from tests.support.pairs import pair_of

TEXT = "One two three, one two three, and so on."
HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def llm(parrot):
    with specchat.load(parrot(TEXT)) as llm:
        yield llm


def test_importing_the_package_loads_no_library():
    code = "import sys; old = {*sys.modules}; import specchat; print(*{*sys.modules} - old)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"specchat"}
    assert all(getattr(specchat, name) for name in specchat.__all__)


def test_every_option_of_a_reply_or_a_pair_is_a_typed_keyword():
    expected = {*OPTIONS} - {*names_in("model", DISPLAY, LOG, RECALL)}
    assert set(LoadOptions.__annotations__) == expected


def test_a_seeded_reply_is_the_command_lines(tiny):
    expected = as_json("hi", "-m", tiny(), "--seed", 5, "--max-tokens", 30)
    with specchat.load(tiny(), seed=5, max_tokens=30) as llm:
        result = llm.generate("hi").result()
        assert llm.chat([{"role": "user", "content": "hi"}]).result().tokens == result.tokens
    for name in ("text", "finish_reason", "seed", "prompt_tokens"):
        assert getattr(result, name) == expected[name]
    assert list(result.tokens) == expected["tokens"]


def test_a_stream_is_lazy_and_goes_on_from_where_it_was_left(llm):
    stream = llm.generate("hi")
    assert not stream.tally.rounds
    first = next(iter(stream))
    assert first + "".join(stream) == stream.text == TEXT
    assert stream.result().finish_reason == "stop" and list(stream) == []


def test_a_closed_stream_keeps_what_it_has(llm):
    stream = llm.generate("hi")
    first = next(iter(stream))
    stream.close()
    assert (stream.text, stream.result().finish_reason) == (first, None)


def test_a_calls_options_last_for_that_call_only(llm):
    drafted = llm.generate("hi", predict=TEXT, draft_length=4, stop=", and")
    assert drafted.text == "One two three, one two three" and drafted.result().rounds[1].drafted
    assert drafted.again(draft="none").result().acceptance is None
    assert llm.generate("hi").text == TEXT


def test_a_backslash_in_a_stop_string_is_a_backslash(parrot):
    with specchat.load(parrot("first\nsecond\\nthird")) as llm:
        assert llm.generate("hi", stop=["\\n"]).text == "first\nsecond"


PROMPTS = [f"Prompt {n}: " + "abcdefg"[n % 7] * (70 + 30 * n) for n in range(8)]


@pytest.mark.parametrize("reader", ["zip", "threads"])
@pytest.mark.parametrize(
    ("kind", "backend"), [("full", "llamacpp"), ("hybrid", "llamacpp"), ("full", "pytorch")]
)
def test_eight_streams_give_their_solo_texts(tiny, kind, backend, reader):
    options = {"dtype": "float32"} if backend == "pytorch" else {}
    with specchat.load(tiny(kind, backend), max_tokens=30, **options) as llm:
        streams = [llm.generate(prompt, seed=n) for n, prompt in enumerate(PROMPTS)]
        alone = [stream.again().result().tokens for stream in streams]
        pair_of(llm).forget()
        if reader == "zip":
            list(zip_longest(*(stream.events() for stream in streams)))
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(lambda stream: stream.result().tokens, streams)) == alone
    assert len(set(alone)) == 8


def test_streams_that_are_read_in_turns_share_their_passes(tiny, monkeypatch):
    with specchat.load(tiny(), max_tokens=30, draft="none") as llm:
        score, widths = pair_of(llm).context.score, []
        monkeypatch.setattr(
            pair_of(llm).context, "score", lambda f: widths.append(len(f)) or score(f)
        )
        list(zip(*(llm.generate(prompt, seed=0).events() for prompt in PROMPTS[:2]), strict=False))
    assert widths.count(2) > 25 > 5 * widths.count(1) - 5


@pytest.mark.parametrize("draft", ["none", "experts"])
def test_streams_that_outgrow_the_context_together_all_finish_with_their_solo_texts(tiny, draft):
    options = {"draft": tiny(draft), "draft_length": 3} if draft != "none" else {"draft": draft}
    with specchat.load(tiny(), ctx_size=1024, max_tokens=600, **options) as llm:
        streams = [llm.generate("abc"[n] * 40, raw=True, regex="[a-z]{600}") for n in range(2)]
        alone = [stream.again().result().tokens for stream in streams]
        turns = zip_longest(*(stream.events() for stream in streams))
        live = [sum(s.tally.has_started and not s.is_over for s in streams) for _ in turns]
    assert [stream.result().tokens for stream in streams] == alone
    assert max(live) == 2  # They began together, so one had to yield.


def test_a_stream_that_no_one_reads_is_not_written_to_its_end(tiny):
    with specchat.load(tiny(), max_tokens=100, draft="none", regex="[a-z]{100}") as llm:
        kept = llm.generate("One")
        next(iter(kept))
        next(iter(llm.generate("Dropped")))
        llm.generate("Other").result()
        (job,) = llm.service.scheduler(llm.settings).jobs
        assert job.written < 15 and len(kept.text) == 100


def test_a_closed_model_refuses_work_and_finished_replies_stay_readable(parrot, tmp_path):
    (path := tmp_path / "a.py").write_text("é = 1\n")
    with specchat.load(parrot("é = 2\n```")) as llm:
        finished, started = llm.edit(path, "Two."), llm.generate("hi")
        finished.result()
        next(iter(started))
    llm.close()
    for use in (started.result, lambda: llm.generate("hi"), finished.again):
        with pytest.raises(specchat.UserError, match="has been closed"):
            use()
    finished.write()
    assert path.read_text() == "é = 2\n"


def test_a_harmful_edit_is_written_only_by_force_and_can_be_undone(parrot, tmp_path):
    (path := tmp_path / "a.py").write_text("x = (1)\n")
    with specchat.load(parrot("x = (2\n```")) as llm:
        edit = llm.edit(path, "Two.")
        with pytest.raises(specchat.UserError, match="not valid Python"):
            edit.write()
    assert path.read_text() == "x = (1)\n"
    edit.write(force=True)
    assert path.read_text() == "x = (2\n"
    output("undo")
    assert path.read_text() == "x = (1)\n"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda llm: llm.generate("hi", tmp=1), "Did you mean temp"),
        (lambda llm: llm.generate("hi", ctx_size=64), "ctx_size is not an option here"),
        (lambda llm: llm.generate("hi", top_p=2), "top_p must be a number above 0, up to 1"),
        (lambda llm: llm.generate("x" * 9000), "The prompt has 9"),
        (lambda llm: llm.chat("hi"), "a list of messages"),
        (lambda llm: llm.chat([]), "a list of messages"),
        (lambda llm: llm.chat(HI, tools=["weather"]), "A tool is a dict"),
        (lambda llm: llm.chat(HI, tools=[{"name": "a"}], tool_choice="b"), "does not have"),
        (lambda llm: llm.complete("app.py").write(), "pass a Path"),
        (lambda llm: llm.complete("x", context=["absent.py"]), "no file absent.py"),
    ],
)
def test_a_mistake_is_named_at_once(llm, call, message):
    with pytest.raises(specchat.UserError, match=message):
        call(llm)


def test_notices_and_llama_cpps_log_go_to_the_standard_logger(parrot, caplog):
    with caplog.at_level(logging.INFO, "specchat"):
        specchat.load(parrot(TEXT), threads=1024).close()
    levels = {(record.name, record.levelname) for record in caplog.records}
    assert {("specchat", "WARNING"), ("specchat.llamacpp", "INFO")} <= levels


def test_verbose_logs_on_stderr_and_leaves_stdout_alone(parrot):
    quiet, verbose = (
        command("-m", parrot(TEXT), *more, stdin="hi") for more in ([], ["--verbose"])
    )
    assert quiet.stdout == verbose.stdout == TEXT.encode() and not quiet.stderr
    assert b"specchat.llamacpp: llama_model_loader" in verbose.stderr
    assert b"ended by stop" in verbose.stderr


def test_a_renaming_is_a_stream_of_one_round_that_the_model_has_no_part_in(parrot):
    with specchat.load(parrot("Unused.")) as llm:
        edit = llm.edit("a = 1\nf(a, 'a')\n", "Rename a to b.", name="x.py")
        assert list(edit.again(draft="none")) == [edit.text] == ["b = 1\nf(b, 'a')"]
    assert (edit.new_text, edit.result().tokens) == (edit.text + "\n", ())
    assert (edit.text_lost, edit.syntax_broken, edit.held_back) == (None, None, [])


def test_a_rewrite_that_was_cut_short_can_be_asked_whether_it_lost_text(parrot):
    with specchat.load(parrot("Done, I think.")) as llm:
        edit = llm.edit("one two three four five six seven eight nine", "Improve it.")
        assert "cut short" in edit.text_lost and "cut short" in edit.held_back[0]


@pytest.mark.parametrize("backend", ["llamacpp", "pytorch"])
def test_the_sampling_that_a_model_recommends_yields_to_the_users(tmp_path, backend):
    folder = parrot_folder(tmp_path / "model", "Hello.")
    recommended = {"temperature": 0.6, "top_p": 0.95, "top_k": 20, "min_p": 7}
    (folder / "generation_config.json").write_text(json.dumps(recommended))
    with specchat.load(folder, backend=backend, draft="none", top_k=0) as llm:

        def sampling(stream):
            return astuple(stream.request.sampling)[:4]

        assert sampling(llm.generate("Hi")) == (0.6, 0, 0.95, 0.05)
        assert sampling(llm.generate("Hi", top_p=1, temp=0.7, top_k=None)) == (0.7, 20, 1, 0.05)
        assert sampling(llm.generate("Hi", model_sampling=False)) == (0.7, 0, 1, 0.05)
        assert sampling(llm.complete("x = ")) == (0, 0, 1, 0.05)
