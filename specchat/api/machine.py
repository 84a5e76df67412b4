"""This machine's memory and processor, and its work for another's models."""

from specchat.runtime.machine import free_memory, processor_name, used_memory
from specchat.runtime.pages import use_small_pages
from specchat.runtime.worker import start_worker

__all__ = ["free_memory", "processor_name", "start_worker", "use_small_pages", "used_memory"]
