"""From evidence to a diagnosis: the cause, how sure we are, and what to do."""

from dataclasses import replace

from .causes.diagnosis import UNKNOWN, Diagnosis
from .causes.failed_to_start import port_was_taken
from .causes.server_lost import classify_lost_server
from .causes.table import RULES
from .causes.wording import status_facts
from .enums import Cause
from .evidence import Evidence
from .explain import held_elsewhere

__all__ = ["UNKNOWN", "Diagnosis", "classify", "classify_lost_server", "port_was_taken"]


def classify(evidence: Evidence) -> Diagnosis:
    found = next(filter(None, (rule(evidence) for rule in RULES)), UNKNOWN)
    if found.cause is Cause.OUT_OF_MEMORY and evidence.holder:
        found = replace(found, advice=held_elsewhere(evidence.holder))
    return replace(found, evidence=(*status_facts(evidence), *found.evidence))
