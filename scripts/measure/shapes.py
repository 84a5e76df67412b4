"""Measure replies of a given shape.

python scripts/measure/shapes.py valid|speed [--model NAME]

`valid` checks replies to seeded schemas. `speed` extracts records beside llama-server, which must
be on the PATH, with the same prompt tokens and schema; all take turns within each reply.
"""

import argparse
import contextlib
import json
import re
import runpy
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import contenders
import jsonschema
import peers

import specchat
from specchat.decoding.constraints import Guided
from specchat.loading.catalogue import describe
from specchat.models.registry import load_registry

# Each field's name, with # if it is a number; and a paragraph. The people and firms are made up.
RECORDS = (
    (
        "customer_name order_number product_name #quantity delivery_city delivery_date "
        "payment_method contact_email",
        "Hello, this is Marta Lindqvist writing about order A-77310. I bought 3 of the walnut "
        "desk lamps and paid by credit card. Please deliver them to Gothenburg on 14 March. You "
        "can reach me at marta.l@example.com if anything changes.",
    ),
    (
        "title author #year_published publisher #page_count genre setting main_character",
        "The Salt Orchard, a historical novel by Declan Moriarty, came out in 1998 from Harbour "
        "Press. Over 412 pages it follows a young surveyor, Ines Carvalho, through the marshes "
        "of southern Portugal.",
    ),
    (
        "company_name job_title location #salary #years_of_experience main_skill "
        "application_deadline hiring_manager",
        "Northwind Robotics is hiring a senior firmware engineer in Leeds. The post pays 72000 a "
        "year and needs 6 years of experience, above all with embedded Rust. Apply to Priya "
        "Raman by 30 June.",
    ),
    (
        "passenger_name airline flight_number departure_airport arrival_airport departure_time "
        "seat #checked_bags",
        "Tomasz Wolski is booked on Aurora Air flight AU 482, which leaves Warsaw Chopin at "
        "07:45 for Lisbon Portela. He has seat 14C and is checking 2 bags.",
    ),
)


def valid(model: str, options: argparse.Namespace) -> None:
    schemas = runpy.run_path(str(Path(__file__).parents[2] / "tests/support/schemas.py"))["schemas"]
    counts: Counter[str] = Counter()
    with specchat.load(model, max_tokens=120) as llm:
        for n, schema in enumerate(schemas(options.count, seed=7)):
            for temp in (0, 0.7):
                stream = llm.generate("Describe a shop as JSON.", schema=schema, temp=temp, seed=n)
                drafted, plain = stream.result(), stream.again(draft="none").result()
                counts["replies"] += 1
                counts["equal to plain decoding's"] += drafted.tokens == plain.tokens
                if drafted.finish_reason == "stop":
                    validator = jsonschema.Draft202012Validator(schema)
                    counts["finished"] += 1
                    counts["valid"] += validator.is_valid(json.loads(drafted.text))
    print(", ".join(f"{count} {name}" for name, count in counts.items()))


def speed(model: str, options: argparse.Namespace) -> None:
    rates, masks_s, shares = defaultdict(list), [0.0], []
    for name in ("advance", "mask", "admitted", "forced"):
        setattr(Guided, name, _timed(getattr(Guided, name), masks_s))
    with specchat.load(model, temp=0, ctx_size=1024) as llm:
        files = describe(model, load_registry())
        llm.generate("Explain tides.", max_tokens=60).result()  # The pacer learns the costs.
        plain, copying = contenders.beside(llm, "none"), contenders.beside(llm, "lookup")
        paths = str(files.target_path), str(files.draft_path)
        commands = {
            f"llama-server {name}": peers.server_command(*paths, flags, 1024, 1)
            for name, flags in peers.SERVER_SETTINGS.items()
            if re.search(options.only, name)
        }
        for fields, paragraph in RECORDS:
            schema = _schema(fields)
            prompt = f"{paragraph}\n\nExtract the {', '.join(schema['properties'])} as JSON."
            request = contenders.request_of(
                llm, (stream := llm.generate(prompt, schema=schema, max_tokens=250)).task
            )
            work = {peers.NONE: plain(request), peers.AUTO: contenders.from_llm(llm, request)}
            with contextlib.ExitStack() as stack:
                for name, command in commands.items():
                    server = stack.enter_context(contenders.serving(command))
                    work[name] = contenders.llama_server(server, request, json_schema=schema)
                for name, timing in contenders.take_turns(work).items():
                    rates[name].append(timing.rate)

            masks_s[0] = 0
            result = stream.result()
            shares.append(masks_s[0] / (result.rounds[-1].elapsed_s - result.rounds[0].elapsed_s))
            told = copying(replace(request, reference=result.tokens))
            limit = contenders.take_turns({"plain": plain(request), "told": told})
            rates["the reply as its own draft, ÷ no draft"].append(
                limit["told"].rate / limit["plain"].rate
            )
    for name, found in rates.items():
        print(f"{name}: {geometric_mean(found):.2f} ({' '.join(f'{each:.1f}' for each in found)})")
    print(f"masks: {max(shares):.1%} of a reply's time at most")


def _schema(fields: str) -> dict[str, Any]:
    kinds = {f.lstrip("#"): {"type": "integer" if "#" in f else "string"} for f in fields.split()}
    return {
        "type": "object",
        "properties": kinds,
        "required": [*kinds],
        "additionalProperties": False,
    }


def _timed(function: Callable[..., Any], total: list[float]) -> Callable[..., Any]:
    def timed(*arguments: Any) -> Any:
        started, result = time.perf_counter(), function(*arguments)
        total[0] += time.perf_counter() - started
        return result

    return timed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=("valid", "speed"))
    parser.add_argument("--model", help="Default: smollm2-small for `valid`, else smollm2.")
    parser.add_argument("--count", type=int, default=100, help="Of schemas.")
    parser.add_argument("--only", default="", help="A pattern for llama-server's settings.")
    given = parser.parse_args()
    if given.what == "valid":
        valid(given.model or "smollm2-small", given)
    else:
        speed(given.model or "smollm2", given)
