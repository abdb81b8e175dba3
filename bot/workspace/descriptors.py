"""The limit on open files. The usual 1,024 would give out at about a hundred runs."""

import resource
from contextlib import suppress

FILES_A_RUN = 10  # its sandbox's pipes and lock, and a model's connection
_BESIDES_RUNS = 240


def file_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def allow_files_for(runs: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = FILES_A_RUN * runs + _BESIDES_RUNS
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if 0 < soft < wanted:
        with suppress(ValueError, OSError):  # macOS has a lower limit than it reports
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
