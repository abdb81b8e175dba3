import pytest

from tests.fakes.slack import APP_TOKEN, BOT_TOKEN
from tests.guides.reader import Reader

LARGEST = "import os\nprint(*sorted(os.listdir(), key=os.path.getsize)[-10:])\n"


@pytest.mark.parametrize("wire", ["anthropic"])
async def test_from_nothing_to_a_steered_run(served, chat, model):
    served.env = {"SLACK_API_URL": chat.env["SLACK_API_URL"], "ANTHROPIC_API_BASE": model.url}
    served.env["STEERBOT_DATA_DIR"] = str(served.folder / "data")
    tokens = {"xoxb-your-token": BOT_TOKEN, "xapp-your-token": APP_TOKEN, "sk-ant-your-key": model.key}
    reader = Reader("slack", served, tokens | {"U0123ABCD": chat.ids["alice"], "U0456EFGH": chat.ids["bob"]})
    model.auto = lambda request: request.say("OK")
    await reader.runs_steerbot()
    model.auto = None
    await reader.starts_steerbot()

    await reader.acts()
    (await model.next()).call("write_file", path="largest.sh", content="ls -S | head\n")
    cut_off = await model.next()
    await reader.sees()

    await reader.acts()
    await cut_off.closed()
    request = await model.next()
    assert reader.message.text in request.last
    request.call("write_file", path="largest.py", content=LARGEST)
    await reader.sees()
    (await model.next()).say("I rewrote it as largest.py.")
    await reader.sees()

    await reader.acts()
    (await model.next()).call("shell", command="for i in $(seq 60); do cat largest.py > seen; sleep 60; done")
    await served.file_appears("seen")
    await reader.acts()
    await reader.sees()
    assert reader.is_done
