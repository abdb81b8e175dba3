"""The few requests that the bot makes of Kubernetes, each with a bound on its time."""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, cast

import aiohttp
from kubernetes_asyncio import client, config
from kubernetes_asyncio.config.kube_config import KubeConfigLoader
from kubernetes_asyncio.stream import WsApiClient

from bot.core.errors import SetupError
from bot.workspace.base import NoSandbox, Unavailable
from bot.workspace.kubernetes.manifest import Manifest

REQUEST_SECONDS = 10
TOKEN_SECONDS = 60
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_PASSING = (409, 429)


class Cluster:
    def __init__(self, configuration: client.Configuration, namespace: str) -> None:
        self.namespace = namespace
        self.url = str(configuration.host)
        configuration.connection_pool_maxsize = 0  # no limit, since each pod keeps a connection
        self._clients = client.ApiClient(configuration), WsApiClient(configuration)
        self._pods, self._streams = (cast(Any, client.CoreV1Api(each)) for each in self._clients)

    @classmethod
    async def open(cls, namespace: str) -> Self:
        """By KUBECONFIG, or else the pod's own account, or else ~/.kube/config."""
        configuration = client.Configuration()
        try:
            if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
                config.load_incluster_config(configuration)
                return cls(configuration, namespace or await asyncio.to_thread(_OWN_NAMESPACE.read_text))
            loader = await config.load_kube_config(
                os.environ.get("KUBECONFIG"), client_configuration=configuration, persist_config=False
            )
        except (config.ConfigException, OSError) as error:
            raise SetupError(
                f"STEERBOT_SANDBOX is kubernetes, but no cluster is known ({error}). "
                "Set KUBECONFIG, or run the bot in a pod that has a service account."
            ) from None
        configuration.refresh_api_key_hook = _renewing(loader)
        context = (loader.current_context or {}).get("context", {})
        return cls(configuration, namespace or context.get("namespace", "default"))

    async def create(self, pod: Manifest) -> Manifest:
        made = await self._reply(self._pods.create_namespaced_pod(self.namespace, pod, _preload_content=False))
        if made is None:
            raise NoSandbox(f"There is no namespace {self.namespace}. Check STEERBOT_KUBERNETES_NAMESPACE.")
        return made

    async def read(self, name: str) -> Manifest | None:
        return await self._reply(self._pods.read_namespaced_pod(name, self.namespace, _preload_content=False))

    async def find(self, labels: Mapping[str, str]) -> list[Manifest]:
        selector = ",".join(f"{name}={value}" for name, value in labels.items())
        listing = self._pods.list_namespaced_pod(self.namespace, label_selector=selector, _preload_content=False)
        return list((await self._reply(listing) or {}).get("items", ()))

    async def delete(self, name: str, *, at_once: bool = False) -> None:
        """`at_once` is for a node that would never confirm it. A live one must, or its room is given away too soon."""
        grace = 0 if at_once else 1
        await self._reply(
            self._pods.delete_namespaced_pod(name, self.namespace, grace_period_seconds=grace, _preload_content=False)
        )

    @asynccontextmanager
    async def execute(
        self, name: str, container: str, argv: Sequence[str]
    ) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        """The first byte of each message names its stream: 0 for input, 1 for output."""
        with _as_unavailable():
            async with asyncio.timeout(REQUEST_SECONDS):
                connecting = await self._streams.connect_get_namespaced_pod_exec(
                    name, self.namespace, container=container, command=list(argv),
                    stdin=True, stdout=True, _preload_content=False,
                )  # fmt: skip
                try:
                    socket = await connecting
                except aiohttp.WSServerHandshakeError as error:
                    if error.status in (401, 403):
                        raise self._refusal("the bot may not get and create pods/exec") from None
                    raise
        try:
            yield socket
        finally:
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await socket.close()

    async def close(self) -> None:
        for each in self._clients:
            await each.close()

    async def _reply(self, request: Awaitable[aiohttp.ClientResponse]) -> Manifest | None:
        """None for what does not exist."""
        with _as_unavailable():
            async with asyncio.timeout(REQUEST_SECONDS), await request as reply:
                text = await reply.read()
            body: Manifest = json.loads(text) if len(text) < 2**18 else await asyncio.to_thread(json.loads, text)
        if reply.ok:
            return body
        if reply.status == 404:
            return None
        said = str(body.get("message", reply.reason))
        if reply.status >= 500 or reply.status in _PASSING or "exceeded quota" in said:
            raise Unavailable(f"Kubernetes says: {said}")
        raise self._refusal(said)

    def _refusal(self, said: str) -> NoSandbox:
        return NoSandbox(
            f"Kubernetes refused: {said}. Check the bot's role in the namespace {self.namespace}, "
            "and its settings for pods."
        )


def _renewing(loader: KubeConfigLoader) -> Callable[[client.Configuration], Awaitable[None]]:
    """A token that a kubeconfig's plugin gives runs out, and the library asks for another only inside a pod."""
    loaded_at = time.monotonic()

    async def renew(configuration: client.Configuration) -> None:
        nonlocal loaded_at
        if time.monotonic() - loaded_at > TOKEN_SECONDS:
            loaded_at = time.monotonic()
            await loader.load_and_set(configuration)

    return renew


@contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise Unavailable(f"Kubernetes does not answer: {str(error) or type(error).__name__}") from None
