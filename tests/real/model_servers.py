"""Installs and starts real model servers, with a model that fits any machine and is good only for the wire."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GATEWAY_VERSION = "1.108.36"
# The model's own template has no place for tools.
JINJA = """\
{%- if tools %}<|im_start|>system
Tools:
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}Call one as <tool_call>
{"name": NAME, "arguments": OBJECT}
</tool_call><|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or "" }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
MODELFILE = '''\
FROM {folder}
PARAMETER num_thread 1
TEMPLATE """{{{{ range .Tools }}}}{{{{ . }}}}
{{{{ end }}}}{{{{ range .Messages }}}}<|im_start|>{{{{ .Role }}}}
{{{{ .Content }}}}{{{{ range .ToolCalls }}}}<tool_call>{{"name": "{{{{ .Function.Name }}}}", \
"arguments": {{{{ .Function.Arguments }}}}}}</tool_call>{{{{ end }}}}<|im_end|>
{{{{ end }}}}<|im_start|>assistant
"""
'''


def from_conda_forge(cache, package, program):
    prefix = cache.mkdir(package) / "env"
    if not (prefix / "bin" / program).exists():
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", f"{package}=*=cpu*"], check=True
        )
    return prefix / "bin" / program


def gateway_program(cache):
    """In an environment of its own, since the gateway pins many packages."""
    prefix = cache.mkdir(f"gateway-{GATEWAY_VERSION}")
    if not (prefix / "bin/litellm").exists():
        subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
        subprocess.run([prefix / "bin/pip", "install", "-q", f"litellm[proxy]=={GATEWAY_VERSION}"], check=True)
    return prefix / "bin/litellm"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def fetch(url):
    with urllib.request.urlopen(url, timeout=10) as response:
        return json.load(response)


@contextmanager
def serving(command, ready_at, log, **env):
    with log.open("wb") as output:
        process = subprocess.Popen(command, env=os.environ | env, stdout=output, stderr=output, cwd=log.parent)
    try:
        while True:
            assert process.poll() is None, log.read_text()
            with suppress(OSError):
                fetch(ready_at)
                break
            time.sleep(0.2)
        yield
    finally:
        process.terminate()
        process.wait()


@contextmanager
def ollama(cache, log):
    """Yields its address and the model's file, which Ollama converts to GGUF as it imports the model as `smol`."""
    program, home, address = (
        from_conda_forge(cache, "ollama", "ollama"),
        cache.mkdir("ollama-home"),
        f"127.0.0.1:{free_port()}",
    )
    env = {"HOME": str(home), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    weights = snapshot_download(
        MODEL, local_dir=home / "weights", allow_patterns=["model.safetensors", "config.json", "token*"]
    )
    (home / "Modelfile").write_text(MODELFILE.format(folder=weights))
    with serving([program, "serve"], f"http://{address}/api/version", log, **env):
        subprocess.run(
            [program, "create", "smol", "-q", "q8_0", "-f", home / "Modelfile"], env=os.environ | env, check=True
        )
        shown = subprocess.check_output([program, "show", "smol", "--modelfile"], env=os.environ | env, text=True)
        (file,) = (line.removeprefix("FROM ") for line in shown.splitlines() if line.startswith("FROM "))
        yield f"http://{address}", Path(file)
