"""What is settled before any module is imported: the memory budget, threads and the form of the log."""

import ctypes
import datetime as dt
import json
import logging
import os
import platform
from typing import Literal

from pydantic import NonNegativeInt, field_validator

from oap.resources import MIB, Budget, memory_limit
from oap.settings import Settings, setting

LEAST_MIB = 512
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


class ProcessSettings(Settings):
    memory_mib: NonNegativeInt = setting(
        0, "memoryMB", "SW_CORE_MEMORY_MB", "The MiB that buffers are sized to fit. 0: the cgroup's limit, else 2048."
    )
    log_format: Literal["text", "json"] = setting("text", "logFormat", "SW_LOG_FORMAT", "text or json.")

    @field_validator("memory_mib")
    @classmethod
    def _check_memory(cls, mib: int) -> int:
        if 0 < mib < LEAST_MIB:
            raise ValueError(f"the server needs at least {LEAST_MIB}")
        return mib

    def budget(self) -> Budget:
        return Budget(self.memory_mib * MIB or memory_limit())


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = dt.datetime.fromtimestamp(record.created, dt.UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname, "logger": record.name, "message": record.getMessage()}
        return json.dumps(line | ({"exception": self.formatException(record.exc_info)} if record.exc_info else {}))


def set_up(settings: ProcessSettings) -> None:
    # Libraries read these when they are imported. Our own threads do most of Polars' work: see `oap.threads`.
    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    # A streaming query would occupy the one thread that all the others start through.
    os.environ.setdefault("POLARS_ENGINE_AFFINITY", "in-memory")
    # Threads take turns at large buffers. With an arena or an allocator each, all would keep their own peak.
    # Set, since a parent process that uses Polars leaves its own value here.
    os.environ["_RJEM_MALLOC_CONF"] = "narenas:1,dirty_decay_ms:1000,muzzy_decay_ms:0"
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if platform.libc_ver()[0] == "glibc":
        # Giving freed buffers back at once costs CPU, so only a small budget does.
        eager = {_M_MMAP_THRESHOLD: MIB, _M_TRIM_THRESHOLD: 4 * MIB} if settings.budget().total < 1024 * MIB else {}
        for option, value in {_M_ARENA_MAX: 1, **eager}.items():
            ctypes.CDLL(None).mallopt(option, value)
    if settings.log_format == "json":
        logging.captureWarnings(True)
        for handler in logging.getLogger().handlers:
            handler.setFormatter(JsonFormatter())
    if (mib := settings.budget().total // MIB) < LEAST_MIB:
        logging.getLogger(__name__).warning(
            "Memory is limited to %d MiB; under load the server needs %d", mib, LEAST_MIB
        )
