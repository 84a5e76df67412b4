"""Where the names of the first release are now. All paths are inside `specchat`."""

MODULES: dict[str, tuple[str, ...]] = {
    "backends.kernels": ("backends.llamacpp.kernels",),
    "backends.pytorch.devices": ("backends.pytorch.devices",),
    "cli.bench": ("cli.commands.bench",),
    "cli.chat": ("cli.commands.chat",),
    "cli.complete": ("cli.commands.complete",),
    "cli.conversations": ("cli.commands.conversations",),
    "cli.edit": ("cli.commands.edit",),
    "cli.generate": ("cli.commands.generate",),
    "cli.models": ("cli.commands.models",),
    "cli.serve": ("cli.commands.serve",),
    "decoding.chances": ("decoding.pacer.acceptance",),
    "decoding.costs": ("decoding.pacer.costs",),
    "decoding.pacing": ("decoding.pacer.pacer", "decoding.pacer.acceptance"),
    "decoding.planning": ("decoding.pacer.planning",),
    "models.catalogue": ("runtime.catalogue",),
    "models.choice": ("settings.options",),
    "models.convert": ("models.formats.convert",),
    "models.convert_vocabulary": ("models.formats.convert_vocabulary",),
    "models.damage": ("models.formats.damage",),
    "models.experience": ("compat.adapters:save_experience", "runtime.profiles"),
    "models.folder": ("models.formats.folder",),
    "models.gguf_file": ("models.formats.gguf_file",),
    "models.loading": ("compat.adapters:Weights", "runtime.loading"),
    "models.machine": ("runtime.machine",),
    "models.memory": ("runtime.memory", "runtime.footprints"),
    "models.pair": ("runtime.pair",),
    "models.pairing": ("runtime.vocabularies",),
    "models.reporting": ("reporting",),
    "runtime.memory": ("runtime.footprints",),
    "server.exchange": ("compat.adapters:check_length",),
    "tasks.bench": ("bench",),
    "tasks.bench.benchmark": ("bench.benchmark",),
    "tasks.bench.cases": ("bench.cases",),
    "tasks.bench.check": ("bench.check",),
    "tasks.bench.figures": ("bench.figures",),
    "tasks.bench.plot": ("bench.plot",),
    "tasks.bench.runs": ("bench.runs",),
    "tasks.blocks": ("tasks.syntax.blocks",),
    "tasks.requests": ("settings.defaults",),
    "tasks.scheduler": ("runtime.scheduler",),
    "tasks.settings": ("settings.options", "settings.sources"),
    "tasks.values": ("settings.values",),
    "terminal.dashboard": ("cli.actions.dashboard",),
    "terminal.diff": ("terminal.hunks",),
    "terminal.display": ("compat.adapters:show_reply",),
    "terminal.editor": ("terminal.editor.editor",),
    "terminal.library": ("cli.actions.models",),
    "terminal.oneshot": ("cli.actions.generate", "cli.actions.complete", "cli.actions.edit"),
    "terminal.prompt": ("terminal.chat.prompt",),
    "terminal.repl": ("terminal.chat.repl",),
    "terminal.reports": ("cli.actions.bench", "cli.actions.check"),
    "terminal.session": ("terminal.chat.session",),
    "terminal.slash": ("terminal.chat.slash",),
    "terminal.suggestions": ("compat.adapters:Suggester", "terminal.editor.suggestions"),
}
"""An old module, and where to look for its names, in order. `module:name` offers one name only.

A module that still exists is listed for the names that it has lost.
"""

NAMES = {
    "Experience": "PacerProfile",
    "Form": "DraftModelHealth",
    "Mood": "ReplyCalibration",
    "Pace": "ReplyPacing",
    "experience_path": "profile_path",
    "load_experience": "load_profile",
    "piece_for": "prefill_chunk_for",
}
"""Functions and classes that were renamed."""

MEMBERS = {
    "backends.cache": {
        "PlacedRival": {"depth": "position"},
        "PrefixCache": {"piece": "prefill_chunk"},
    },
    "decoding.pacer.acceptance": {
        "DraftModelHealth": {"next_rest": "next_pause", "rest": "pause", "rest_left": "pause_left"},
    },
    "decoding.pacer.pacer": {
        "Pacer": {"experience": "profile", "observe_reply": "", "pace": "pacing"},
        "ReplyPacing": {
            "asleep": "paused",
            "experience": "profile",
            "form": "health",
            "mood": "calibration",
        },
    },
    "decoding.reply": {"Reply": {"experience": "profile", "pace": "pacing"}},
}
"""By module and class: attributes, and arguments of methods, that were renamed.

An empty name marks a method whose rule is gone, and which now does nothing.
"""
