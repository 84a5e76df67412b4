"""Shows each of a chat's calls, asks about it, and runs it."""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace

from specchat.api.tools import Function
from specchat.errors import UserError, explained, near_names
from specchat.terminal.output import complain, say
from specchat.terminal.stdin import answer_to, can_ask
from specchat.text.messages import Message, ToolCall

_SHOWN = 200  # Characters of a result.


class Calls:
    def __init__(self, functions: Sequence[Function] = (), allowed: Collection[str] = ()) -> None:
        """The tools that are `allowed` run with no question."""
        self._functions, self._allowed = {one.name: one for one in functions}, {*allowed}
        self.offers = [function.offer for function in functions]
        self.is_interrupted = False
        """Set by Ctrl-C, after which no call runs until it is cleared."""
        for name in self._allowed - self._functions.keys():
            near = near_names(name, self._functions)
            complain(f"No server has a tool named {name}, so that --allow-tool does nothing.{near}")

    def run(self, longest: int, call: ToolCall) -> Message:
        """Whatever happens, the model is told. It gets `longest` characters at most."""
        try:
            if self.is_interrupted or not self._may_run(call):
                return Message("tool", "The user did not allow this call, so it was not run.")
            result = self._functions[call.name].run(call.arguments)
        except KeyboardInterrupt:
            self.is_interrupted = True
            say("Interrupted.")
            return Message("tool", "The user interrupted this call.")
        except UserError as error:
            complain(explained(error))
            return Message("tool", f"Error: {error}")
        text = result.content
        say(f"→ {text[:_SHOWN]}{'…' * (len(text) > _SHOWN)}{' [image]' * len(result.images)}")
        if len(text) > longest:
            say(f"The model gets the first {longest} of its {len(text)} characters.")
            text = f"{text[:longest]}\n[The rest is cut off.]"
        return replace(result, content=text)

    def _may_run(self, call: ToolCall) -> bool:
        # What cannot be seen is escaped, so that the user approves what will really be sent.
        spelled = json.dumps(call.arguments, ensure_ascii=False)
        say(
            f"{call.name} {''.join(c if c.isprintable() else ascii(c)[1:-1] for c in spelled)}",
            "cyan",
        )
        if call.name in self._allowed:
            return True
        if not can_ask():
            say("It was not run, since there is no terminal to ask at. See --allow-tool.", "")
            return False
        answer = answer_to(f"Run it? [y]es, [N]o, [a]lways allow {call.name} in this chat:")
        if answer in ("a", "always"):
            self._allowed.add(call.name)
        return answer in ("y", "yes", "a", "always")
