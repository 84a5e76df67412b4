"""What a stream gives, for the front ends that show it."""

from specchat.decoding.events import FORCED, Event, Logprobs, Reading, Request, Round, Status
from specchat.decoding.tally import Tally

__all__ = ["FORCED", "Event", "Logprobs", "Reading", "Request", "Round", "Status", "Tally"]
