"""Says which conversation `--continue` takes up, where no recap of it is shown."""

from datetime import datetime

from specchat.storage.conversation import Conversation, latest_conversation
from specchat.terminal.output import say


def taken_up() -> Conversation:
    conversation = latest_conversation()
    saved = datetime.fromtimestamp(conversation.path.stat().st_mtime)
    say(
        f"Going on with “{conversation.title}”, saved {saved:%Y-%m-%d %H:%M}. "
        "A single reply starts a conversation only with --save.",
        "",
    )
    return conversation
