"""The keys of a roles file. Each is honoured, ignored because no result depends on it, or refused by name."""

# ruff: noqa: RUF012 (pydantic copies defaults, but ruff cannot see that these are its models)

from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BeforeValidator, StringConstraints, ValidationError, ValidationInfo, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from bot.cli.roles.document import Document, Place
from bot.config.fields import Listed, Section
from bot.config.file import MAX_MISTAKES_SHOWN
from bot.core.errors import SetupError

_EXPECTED = {
    "missing": "is missing",
    "string_type": "must be text. Put it in quotes",
    "string_too_short": "is empty",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "tuple_type": "must be a list of names",
    "list_type": "must be a list, with a `- ` before each item",
}
_OFF: tuple[object, ...] = ("false", "no", "off", "", [], {})
_PACING = ("verbose", "stream", "cache", "max_iter", "max_rpm", "max_execution_time", "max_retries", "retry_delay")
_THINKING = ("planning", "planning_llm", "reasoning", "reflection", "self_reflect", "min_reflect", "max_reflect")
_NO_MEMORY = "Each task is given the earlier results, but nothing is kept from one `steerbot run` to the next"
_NO_CHECKS = "Results are not checked by code. Say in the description what they must meet"
_NO_CHOICE = "Tasks run in a fixed order, and no result decides which comes next"
_OWN_GATE = "What needs approval is set under `tools` in steerbot.toml"
_OWN_SERVER = "A model's address and key are set in .env or steerbot.toml"
_NO_TEMPLATE = "The prompt has a fixed form. Put the text in `backstory`"
_NO_SERVER = "This file describes a server. `steerbot setup` connects Slack and Discord"

T = TypeVar("T")
_Text = Annotated[str, StringConstraints(strip_whitespace=True)]
_Needed = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Names = Annotated[tuple[str, ...], Listed]
_Titles = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


def _by_name(value: object) -> object:
    """Roles and tasks may be listed instead of named by their keys."""
    if not isinstance(value, list):
        return value
    return dict(enumerate(value))


_Named = Annotated[dict[str | int, T], BeforeValidator(_by_name)]


class _Keys(Section):
    ignored: ClassVar[tuple[str, ...]] = ()
    refused: ClassVar[dict[str, str]] = {}  # with the reason; one that is switched off does no harm

    @model_validator(mode="before")
    @classmethod
    def _sort_keys(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict):
            return data
        for key, value in data.items():
            if key in cls.model_fields:
                continue
            is_off = (value.lower() if isinstance(value, str) else value) in _OFF
            if key in cls.refused and not is_off:
                raise _wrong_key(key, f"is not supported. {cls.refused[key]}")
            if key in cls.ignored:
                assert info.context is not None
                info.context[key] = None
            elif key not in cls.refused:
                nearest = get_close_matches(key.lower()[:100], cls.model_fields, n=1)
                likely = ", ".join(nearest or cls.model_fields)
                raise _wrong_key(key, f"is not a key here. Use {likely}, or check the indentation")
        return {key: value for key, value in data.items() if key in cls.model_fields}


class Llm(_Keys):
    ignored = ("temperature", "top_p", "max_tokens", "timeout")
    refused = dict.fromkeys(("base_url", "api_base", "api_key", "api_type", "aws_region"), _OWN_SERVER)

    model: _Text = ""


_Llm = Annotated[Llm, BeforeValidator(lambda value: {"model": value} if isinstance(value, str) else value)]


class _Work(_Keys):
    """What a task and a step have in common."""

    ignored = (*_PACING, "async_execution", "create_directory", "config")
    refused = {
        **dict.fromkeys(("output_json", "output_pydantic", "guardrail", "guardrails", "callback", "judge"), _NO_CHECKS),
        **dict.fromkeys(("route", "repeat", "if", "when", "condition", "next_tasks", "skip_on_failure"), _NO_CHOICE),
        **dict.fromkeys(("human_input", "approve"), "Ask in the description for a question to be put to you"),
        **dict.fromkeys(("run", "include", "workflow"), "A step is one agent's task. Give a role the shell tool"),
    }

    name: _Text = ""
    expected_output: str = ""
    context: _Titles | None = None
    depends_on: _Titles = ()
    output_file: _Text = ""
    tools: _Names = ()


class TaskKeys(_Work):
    description: _Needed


class SharedTaskKeys(TaskKeys):
    """One under the file's own `tasks`."""

    agent: _Needed


class Loop(_Keys):
    ignored = ("parallel", "max_workers")
    refused = dict.fromkeys(("from_csv", "from_file"), "List the items under `variables`")

    over: _Needed
    var_name: _Needed = "item"


class StepKeys(_Work):
    agent: _Text = ""
    action: _Text = ""
    description: _Text = ""
    parallel: list["StepKeys"] = []
    loop: Loop | None = None


class RoleKeys(_Keys):
    ignored = (*_PACING, *_THINKING, "function_calling_llm", "description", "temperature", "markdown")
    refused = {
        **dict.fromkeys(("system_template", "prompt_template", "response_template"), _NO_TEMPLATE),
        **dict.fromkeys(("approval", "autonomy", "permissions"), _OWN_GATE),
        **dict.fromkeys(("base_url", "api_key"), _OWN_SERVER),
        **dict.fromkeys(("cli_backend", "runtime"), "Roles run on the built-in agent. Name a model in `llm`"),
        "memory": _NO_MEMORY,
        "knowledge": "Name the files in the description, and give the role read_file",
        "guardrails": _NO_CHECKS,
        "handoff": _NO_CHOICE,
    }

    name: _Text = ""
    role: str = ""
    goal: str = ""
    backstory: str = ""
    instructions: str = ""
    llm: _Llm = Llm.model_construct()
    model: _Text = ""
    tools: _Names = ()
    toolsets: _Names = ()
    allow_delegation: bool = False
    message_steering: bool = True
    context: _Titles | None = None
    output_file: _Text = ""
    tasks: _Named[TaskKeys] = {}


class Options(_Keys):
    """The file's `workflow` or `config`."""

    ignored = (*_PACING, *_THINKING, "name")
    refused = dict.fromkeys(("memory", "memory_config"), _NO_MEMORY)

    llm: _Llm = Llm.model_construct()
    default_llm: _Text = ""


class FileKeys(_Keys):
    ignored = (
        *("name", "description", "version", "author", "license", "tags", "metadata", "examples"),
        *("config_version", "schema_version", "verbose"),
        *("deploy", "schedule"),  # for other commands of PraisonAI's, whose plain run ignores them too
    )
    refused = {
        **dict.fromkeys(("gateway", "channels", "routing"), _NO_SERVER),
        **dict.fromkeys(("memory", "history"), _NO_MEMORY),
        **dict.fromkeys(("permissions", "approval"), _OWN_GATE),
        "manager_llm": _NO_CHOICE,
        "callbacks": "No code is loaded from beside the file",
        "tools_run_on": "Where commands run is set by STEERBOT_SANDBOX",
    }

    roles: _Named[RoleKeys] = {}
    agents: _Named[RoleKeys] = {}
    framework: str = ""  # whichever it names, the file means the same
    process: _Text = "sequential"
    topic: str = ""
    input: str = ""
    variables: dict[str, Any] = {}
    llm: _Llm = Llm.model_construct()
    workflow: Options = Options.model_construct()
    config: Options = Options.model_construct()
    task: _Text = ""
    tasks: _Named[SharedTaskKeys] = {}
    steps: list[StepKeys] = []
    dependencies: Any = ()

    @property
    def model(self) -> str:
        """For the roles that name none."""
        tables = (self.workflow, self.config)
        return self.llm.model or next(filter(None, (each.llm.model or each.default_llm for each in tables)), "")


def read_keys(document: Document) -> tuple[FileKeys, list[str]]:
    """Also gives the keys that were ignored."""
    ignored: dict[str, None] = {}
    try:
        return FileKeys.model_validate(document.data, context=ignored), list(ignored)
    except ValidationError as error:
        mistakes = (document.mistake(*_describe(each)) for each in error.errors()[:MAX_MISTAKES_SHOWN])
        raise SetupError("\n".join(map(str, mistakes))) from None


def _wrong_key(key: str, problem: str) -> PydanticCustomError:
    return PydanticCustomError("wrong_key", "wrong key", {"key": key, "problem": problem})


def _describe(error: ErrorDetails) -> tuple[Place, str]:
    if error["type"] == "wrong_key":
        return (*error["loc"], error["ctx"]["key"]), error["ctx"]["problem"]
    return error["loc"], _EXPECTED.get(error["type"], "must have `key: value` lines indented under it")
