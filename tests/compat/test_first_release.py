"""Programs and files from the first release, b9ec6fa, go on working."""

import importlib
import inspect
import json
import shutil
import sys
from functools import reduce
from importlib.machinery import PathFinder
from pathlib import Path

import pytest

import specchat
from specchat.decoding.engine import Engine
from tests.support.command import output

HERE = Path(__file__).parent
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def released():
    modules = {}
    for line in (HERE / "first_release.txt").read_text().splitlines()[1:]:
        if not line.startswith(" "):
            names = modules[line] = {}
        else:
            name, bracket, arguments = line.strip().removesuffix(")").partition("(")
            names[name] = [*filter(None, arguments.split(", "))] if bracket else None
    return modules


def test_every_name_imports_and_takes_its_arguments_in_their_order():
    broken = []
    for path, names in released().items():
        module = importlib.import_module(path)
        for name, arguments in names.items():
            if name == "Weights.backend":
                continue  # It is a field now. The program below uses it.
            found = reduce(getattr, name.split("."), module)
            if callable(found) and arguments is not None and not takes(found, arguments):
                broken.append(f"{path}.{name}{inspect.signature(found)}")
    assert broken == []


def takes(function, arguments):
    """Whether the arguments are still its first, still optional, and all that it requires."""
    now = list(inspect.signature(function).parameters.values())
    then = [argument for argument in arguments if argument != "*"]
    optional = [p.default is not p.empty or p.kind >= p.VAR_POSITIONAL for p in now]
    return (
        [p.name for p in now[: len(then)]] == [argument.strip("*=") for argument in then]
        and all(optional[n] for n, argument in enumerate(then) if argument.endswith("="))
        and all(optional[len(then) :])
    )


def test_a_program_of_that_time_runs(parrot, capsys):
    from specchat.decoding.pacing import Experience, Pacer
    from specchat.models.choice import Choice
    from specchat.models.experience import load_experience, save_experience
    from specchat.models.loading import Weights
    from specchat.models.pair import Pair
    from specchat.tasks.settings import Settings

    from specchat.tasks.chat import one_reply
    from specchat.terminal.display import show_reply

    with Pair(Choice(str(parrot("An old reply.")), "lookup", slots=2)) as pair:
        pair.draft_length, pair.pacer = 3, Pacer(experience=Experience(rewind=0.5))
        request = one_reply(pair, Settings(temp=0), "hi")
        assert show_reply(pair, request, Settings(), "prose").text == capsys.readouterr().out
        assert pair.context.piece == 64 and not pair.engine().begin(request).pace.asleep
        assert Weights("a", pair.weights.path, pair.weights.placement).backend == "llamacpp"
        pair.pacer.observe_reply(tokens=100, cut_short=False)
        save_experience(Path("saved.json"), pair.pacer.experience)
    assert load_experience(Path("saved.json")).rewind == 0.5


def test_a_context_of_that_time_needs_only_its_piece(parrot):
    class Older:
        def __init__(self, context):
            self.context, self.piece = context, 8

        def __getattr__(self, name):
            if name in ("prefill_chunk", "warming_up", "crowded", "free_rewind"):
                raise AttributeError(name)
            return getattr(self.context, name)

    with specchat.load(parrot("Hello."), draft="none", temp=0) as llm:
        request, pair = llm.generate("Hi there").request, llm.pair
        events = Engine(Older(pair.context), pair.tokenizer, []).generate(request)
        assert "".join(getattr(event, "text", "") for event in events) == "Hello."


def test_an_old_name_warns_and_python_finds_the_present_modules_by_itself():
    with pytest.warns(DeprecationWarning, match="specchat.models.pair.Pair") as warned:
        from specchat.models.pair import Pair  # noqa: F401
    assert warned[0].filename == __file__
    finders = [type(finder).__module__ for finder in sys.meta_path]
    assert finders.index("specchat.compat") > sys.meta_path.index(PathFinder)


def test_a_name_that_never_existed_does_not_import():
    with pytest.raises(ImportError):
        from specchat.models.pair import Nothing  # noqa: F401


@pytest.fixture
def stored(home):
    """A home that the first release wrote, with a settings file that it accepted."""
    shutil.copytree(HERE / "stored", home, dirs_exist_ok=True)
    return home


def test_its_conversations_open_whole_and_go_on(stored, parrot):
    (path,) = stored.glob("conversations/*.json")
    before = json.loads(path.read_bytes())
    exported = output("conversations", "export", "trip")
    assert all(text in exported for text in (before["system"], before["model"], "東京"))
    output("chat", "--resume", "trip", "-m", parrot("Gladly."), stdin="More")
    after = json.loads(path.read_bytes())
    assert after["messages"][:-2] == before["messages"] and len(before["messages"]) == 4
    assert (after["name"], after["system"]) == ("trip", before["system"])


def test_its_settings_open_whole(stored, monkeypatch):
    from specchat.settings.options import Settings
    from specchat.settings.sources import load_settings

    monkeypatch.delenv("SPECCHAT_KEEP_ALIVE")
    assert load_settings({}) == Settings(
        model="mine", draft_length=4, lookup=False, temp=0.4, top_k=40, stop=("\n\n",), panel=False
    )


def test_its_registry_opens_whole(stored):
    from specchat.models.registry import PairEntry, Source, load_registry

    registry = load_registry()
    assert registry.default == "mine" and "smollm2" in registry.pairs
    assert registry.pairs["mine"] == PairEntry("tuned", "smollm2-135m", "My fine-tune")
    assert registry.models["tuned"] == Source("tuned", stored / "tuned", type="q8_0", billions=1.7)
