import re
from pathlib import Path

import pytest

from bot.chat.platform import installed_platforms
from bot.config.file import Config, load_config
from bot.config.secrets import Masker
from bot.config.settings import load_settings
from bot.core.errors import SetupError
from bot.models.choice import PROVIDER_KEYS


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, **env):
        Path("steerbot.toml").write_bytes(text.encode())
        return load_config(load_settings(env), env)

    return load


def test_the_file_may_be_absent_unless_a_setting_names_it(load):
    assert load_config(load_settings({}), {}) == Config()
    env = {"STEERBOT_CONFIG": "steerbot.toml"}
    with pytest.raises(SetupError, match="STEERBOT_CONFIG"):
        load_config(load_settings(env), env)


def test_a_channel_lies_over_the_defaults_over_the_settings(load):
    config = load(
        '\ufeff[defaults]\r\nmodel = "d"\r\ngit_name = "Bot"\r\ncredentials = "gh"\r\n'
        'tools = {a = "Gate", b = "gate"}\r\n'
        '[channels.c1]\nproject = ""\ncredentials = []\ntools.b = "forbid"',
        GH="value",
    )
    settings = load_settings({"STEERBOT_MODEL": "s", "STEERBOT_PROJECT": "p", "STEERBOT_AGENT": "x"})
    own, other = config.channel("C1", settings), config.channel("C2", settings)
    assert (own.model, own.project, own.agent, own.git_name, own.credentials) == ("d", "", "x", "Bot", ())
    assert own.tools == {"a": "gate", "b": "forbid"}
    assert (other.project, other.credentials, other.tools["b"]) == ("p", ("GH",), "gate")


def test_mcp_servers_get_variables_once_and_their_secrets_are_masked(load):
    env = {"PAT": "abc${OTHER}defgh"}
    config = load(
        "[mcp.a]\ncommand = \"run 'two words'\"\n"
        '[mcp.b]\nurl = "https://x.test"\nheaders.Authorization = "Bearer ${PAT}"',
        **env,
    )
    assert config.mcp["a"].command == ("run", "two words")
    assert config.mcp["b"].headers == {"Authorization": "Bearer abc${OTHER}defgh"}
    assert Masker(env, config.secrets(env))(env["PAT"]) == "[secret]"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[defaults]\nmodel = gpt", "line 2"),
        ('model = "x"', "model belongs under [defaults]"),
        ("[channel.C1]", "nearest is channels"),
        ('[channels.C1]\nInstruction = "x"', "channels.C1.Instruction is not a key. The nearest is instructions"),
        ('[channels."#ops"]', "id, not its name"),
        ('[defaults.tools]\nshell = "deny"', "defaults.tools.shell: expected 'allow', 'gate' or 'forbid'"),
        ("defaults = 3", "defaults: expected a table"),
        ("[mcp.a]", "mcp.a: expected exactly one"),
        ('[mcp.a]\ncommand = "x"\nurl = "http://x.test"', "mcp.a: expected exactly one"),
        ('[mcp.a]\ncommand = "x"\nenv.T = "${NOPE}"', "mcp.a.env names NOPE, which is not set"),
        ('[defaults]\ncredentials = ["NOPE"]', "defaults.credentials names NOPE, which is not set"),
        ('[defaults]\ncredentials = ["ghp_a1b2c3d4"]', "names a variable, which is not set"),
        ("[defaults.models.x]\nprize = 1", "defaults.models.x.prize is not a key. The nearest is price"),
        ("[defaults.models.x]\nprice = {input = 1, outptu = 2}", "The nearest is output"),
        ("[defaults.models.x]\nprice = {input = -1, output = 2}", "price.input: expected greater than or equal to 0"),
        ("[defaults.parameters]\nstream = false", "stream is set by the bot"),
        ('[defaults]\nreasoning_effort = "hard"', "reasoning_effort: expected '', 'none'"),
        ('[defaults.parameters]\nextra_headers.X = "${NOPE}"', "defaults names NOPE, which is not set"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep"),
    ],
)
def test_a_mistake_is_reported_with_its_place(load, text, message):
    with pytest.raises(SetupError, match=re.escape(message)):
        load(text)


def test_no_tool_can_be_given_the_bots_own_secrets_under_any_name(load):
    tokens = [name for platform in installed_platforms().values() for name in platform.tokens]
    for name in [*tokens, *PROVIDER_KEYS, "STEERBOT_API_KEY", "AWS_SECRET_ACCESS_KEY"]:
        for text in (f'[channels.C1]\ncredentials = ["{name}"]', '[mcp.a]\ncommand = "x"\nenv.T = "${COPY}"'):
            with pytest.raises(SetupError, match="bot's own"):
                load(text, STEERBOT_MODEL="bedrock/x", COPY="hunter2", **{name: "hunter2"})
    assert load('[defaults]\ncredentials = ["AWS_SECRET_ACCESS_KEY"]', AWS_SECRET_ACCESS_KEY="x").defaults.credentials


def test_the_manuals_example_loads(load):
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    config = load(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1], GITHUB_TOKEN="a", TRACKER_TOKEN="b")
    assert config.channels and len(config.mcp) == 2
    manual = (Path(__file__).parents[2] / "docs/models.md").read_text()
    config = load(re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)[-1], TEAM_HEADER="ours")
    assert config.defaults.entry("openai/our-model").parameters == {"extra_headers": {"X-Team": "ours"}}


def test_a_channel_adds_to_a_models_entry_and_another_model_gets_none_of_the_defaults_headers(load):
    env = {"TEAM": "the-gateways-word"}
    config = load(
        '[defaults]\nparameters.extra_headers.Authorization = "Bearer ${TEAM}"\n'
        "models.m.price = {input = 1, output = 2}\n"
        '[channels.C1]\nmodels.M.context_tokens = 5000\n[channels.C2]\nmodel = "other"',
        **env,
    )
    same, other = (config.channel(id, load_settings({"STEERBOT_MODEL": "m"})) for id in ("C1", "C2"))
    assert (same.entry("m").price.output, same.entry("m").context_tokens) == (2, 5000)
    assert same.parameters and not other.parameters
    assert Masker(env, config.secrets(env))(env["TEAM"]) == "[secret]"


def test_a_token_in_a_channels_project_address_is_masked(load):
    config = load('[channels.C1]\nproject = "https://bot:glpat-0123456789@git.test/team/app.git"')
    assert Masker({}, config.secrets({}))("&{bot glpat-0123456789 true}") == "&{bot [secret] true}"
