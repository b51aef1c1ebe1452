"""Runs scenarios.toml, which explains itself, with every client."""

import itertools
import os
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

import clients
from fake_replica import FakeReplica, Script

EACH_RESPONSE = "each response"


@dataclass
class Scenario:
    name: str
    lag: int
    steps: str
    replicas: dict[str, list[Script]]
    seek: tuple[int, int] = (0, 0)
    resume_seconds: float = 30
    stall_seconds: float = 10
    error: tuple[str, ...] = ("OK",)
    frames: int | None = None
    calls: list[str] | None = None
    most_calls: int | None = None
    warnings: list[str] | None = None


def load_scenarios():
    for row in tomllib.loads(Path(__file__).with_name("scenarios.toml").read_text())["scenario"]:
        lags, with_lag = row.pop("lags", [0, 3]), row.pop("with_lag", {})
        for name, scripts in row["replicas"].items():
            row["replicas"][name] = [Script(**script) for script in scripts]
        yield from (Scenario(lag=lag, **row | (with_lag if lag else {})) for lag in lags)


def whole_clip(letters, lag):
    """The fake model's frames, worked out from all of a clip's latents at once."""
    padded = f"..{letters}$$"
    for frame in range(2 * len(letters) - 1):
        own = (frame + 1) // 2
        ahead = (frame + lag + 1) // 2 - own
        yield padded[own : own + 3 + ahead] + "-" * (2 - ahead) + str(frame % 10)


def expected_frames(scenario):
    steps = "".join(step for step in scenario.steps.split() if ":" not in step)
    frames = [
        (clip, index, content)
        for clip, letters in enumerate(steps.split("|"))
        for index, content in enumerate(whole_clip(letters, scenario.lag))
    ]
    return frames[max(0, 2 * scenario.seek[1] - 1) :]


def perform(scenario, calls, sent):
    """Yields the messages of the steps, waiting where they say. `sent` gets their first latents."""
    latent, first_latent = 0, scenario.seek[0]
    for step in scenario.steps.split():
        kind, _, amount = step.partition(":")
        if not amount:
            if step == "|" or latent >= first_latent:
                sent.append(step if step == "|" else str(latent))
                yield step
            latent, first_latent = (0, 0) if step == "|" else (latent + len(step), first_latent)
        elif kind == "sleep":
            time.sleep(float(amount))
        else:
            deadline = time.monotonic() + 10
            while len(calls) < int(amount) and time.monotonic() < deadline:
                time.sleep(0.002)


def check_once(client, scenario):
    """Returns the names of the replicas whose scripts ended a call."""
    calls, sent = [], []
    with ExitStack() as stack:
        replicas = {
            name: stack.enter_context(FakeReplica(name, scenario.lag, scripts, calls))
            for name, scripts in scenario.replicas.items()
        }
        addresses = [replica.address for replica in replicas.values()]
        messages = perform(scenario, calls, sent)
        outcome = client.run(
            addresses, messages, scenario.resume_seconds, scenario.stall_seconds, scenario.seek
        )

    def with_names(text):
        for name, replica in replicas.items():
            text = text.replace(replica.address, name)
        return text

    code, *words = scenario.error
    assert outcome.code == code, outcome.message
    for word in words:
        assert word in with_names(outcome.message)
    count = None if code == "OK" else scenario.frames or 0
    assert outcome.frames == expected_frames(scenario)[:count]
    if outcome.acknowledgements is not None:
        count = None if code == "OK" else len(outcome.acknowledgements)
        assert outcome.acknowledgements == sent[:count]
    if scenario.calls is not None:
        assert calls == scenario.calls
    if scenario.most_calls is not None:
        assert len(calls) <= scenario.most_calls
    if scenario.warnings is not None:
        for word, warning in zip(scenario.warnings, outcome.warnings, strict=True):
            assert word in with_names(warning)
    return {name for name, replica in replicas.items() if replica.ended_early}


def check(client, scenario):
    """Runs a scenario with "each response" once for every response that it can end after."""
    swept = [
        name for name, each in scenario.replicas.items() if each[0].ends_after == EACH_RESPONSE
    ]
    if not swept:
        check_once(client, scenario)
        return
    (name,) = swept
    for number in itertools.count(1):
        scripts = [replace(scenario.replicas[name][0], ends_after=number)]
        try:
            ended = check_once(
                client, replace(scenario, replicas=scenario.replicas | {name: scripts})
            )
        except AssertionError as error:
            error.add_note(f"Replica {name} ended after response {number}.")
            raise
        if name not in ended:
            break
    assert number > 10, "the sweep hardly reached the replica"


@pytest.fixture(scope="module")
def all_clients():
    with closing(clients.Cpp(os.environ["SCENARIO_CLIENT"])) as cpp:
        yield {"C++": cpp, "blocking": clients.Blocking(), "asyncio": clients.Asyncio()}


@pytest.fixture(
    scope="module", params=list(load_scenarios()), ids=lambda each: f"{each.name}, lag {each.lag}"
)
def checks(request, all_clients):
    """The clients run a scenario side by side, since some scenarios are mostly waiting."""
    with ThreadPoolExecutor(len(all_clients)) as pool:
        return {name: pool.submit(check, one, request.param) for name, one in all_clients.items()}


@pytest.mark.parametrize("client", ["C++", "blocking", "asyncio"])
def test_scenario(checks, client):
    checks[client].result()


def test_the_reference_spells_what_a_frame_depends_on():
    assert list(whole_clip("abc", 0)) == ["..a--0", ".ab--1", ".ab--2", "abc--3", "abc--4"]
    assert list(whole_clip("abc", 3)) == ["..abc0", ".abc-1", ".abc$2", "abc$-3", "abc$$4"]
