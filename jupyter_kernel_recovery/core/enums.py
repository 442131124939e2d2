"""The vocabulary that the REST API, the events and the journal share."""

from enum import Enum


class Verdict(str, Enum):
    LIVE = "live"
    UNVERIFIABLE = "unverifiable"
    EXITED = "exited"


class Phase(str, Enum):
    STARTING = "starting"
    RUNNING = "running"
    RESTARTING = "restarting"
    RESTORING = "restoring"
    STOPPED = "stopped"


class Cause(str, Enum):
    OUT_OF_MEMORY = "out_of_memory"
    KILLED = "killed"
    CRASHED = "crashed"
    QUIT = "quit"
    RESOURCE_LIMIT = "resource_limit"
    FAILED_TO_START = "failed_to_start"
    SERVER_LOST = "server_lost"
    UNKNOWN = "unknown"


class Certainty(str, Enum):
    CONFIRMED = "confirmed"
    LIKELY = "likely"
    UNKNOWN = "unknown"


class TroubleKind(str, Enum):
    IGNORES_INTERRUPT = "ignores_interrupt"
    WORKER_DIED = "worker_died"
    SLOW_START = "slow_start"
    NOT_ANSWERING = "not_answering"


class Level(str, Enum):
    OK = "ok"
    WARNING = "warning"
    CRITICAL = "critical"


class RecoveryState(str, Enum):
    RESTARTING = "restarting"
    RECOVERED = "recovered"
    STOPPED = "stopped"


class LimitSource(str, Enum):
    CGROUP = "cgroup"
    SETTING = "memory_limit"
    HUB = "hub"
    MACHINE = "machine"
