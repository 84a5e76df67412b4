"""The interactive chat: its loop, input line, slash commands and session."""
