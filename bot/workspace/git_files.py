"""Which files decide what git runs, and which are only its records. No I/O."""

import re

_GIT_FOLDER = r"(^|/)\.git/((modules|worktrees)/.+/)?"
_CONTROLS = r"(hooks(/.*)?|config|config\.worktree|commondir|info/attributes)$"
_CONTROLS_AMONG_FILES = r"(^|/)\.(git|gitmodules|gitattributes|(husky|githooks)/.*)$"
_RUN_BY_GIT = re.compile(rf"{_GIT_FOLDER}{_CONTROLS}|{_CONTROLS_AMONG_FILES}", re.DOTALL)
_CONFIG = re.compile(rf"{_GIT_FOLDER}config$")

_SAMPLE_HOOK = re.compile(rf"{_GIT_FOLDER}hooks/[a-z0-9-]+\.sample$")
_RECORDS = r"((objects|logs|refs|lfs|rr-cache)/.*|index|[A-Z_]+|packed-refs|description|info/(exclude|refs))"
_RECORD = re.compile(rf"{_GIT_FOLDER}(?!(.*/)?{_CONTROLS}){_RECORDS}$")

# Whole sections that git and Git LFS add as a branch is made, fetched or pushed, in just the form that they write.
_TRACKING = r'\[branch "[\w./+@#-]+"\]\n(\t(remote = origin|merge = refs/heads/[\w./+@-]+)\n)*'
_LFS = r'\[lfs( "[\w./:@~-]+")?\]\n(\t(repositoryformatversion = 0|access = basic|locksverify = (true|false))\n)*'
_ROUTINE_SECTION = re.compile(rf"^({_TRACKING}|{_LFS})(?=\[|\Z)", re.MULTILINE)


def is_run_by_git(path: str) -> bool:
    return bool(_RUN_BY_GIT.search(path))


def is_bookkeeping(path: str, *, executable: bool) -> bool:
    return bool(_SAMPLE_HOOK.search(path) or (not executable and _RECORD.search(path)))


def is_config(path: str) -> bool:
    return bool(_CONFIG.search(path))


def without_routine(config: str) -> str:
    return _ROUTINE_SECTION.sub("", config)
