"""What worked with release 0.1.0 still does. Every expected value is that release's own answer."""

import json
import shlex
import shutil

import pytest
import release_client as client

RELEASE = json.loads((client.RECORDED / "answers.json").read_text())


def cut_to(released, now):
    """`now` without the keys that have been added since, which no old client reads."""
    if isinstance(released, dict) and isinstance(now, dict):
        return {key: cut_to(released[key], now[key]) for key in now if key in released}
    if isinstance(released, list) and isinstance(now, list) and len(released) == len(now):
        return list(map(cut_to, released, now))
    return now


def test_the_client_uses_every_released_command_and_flag():
    used = {"serve": set(shlex.split(client.SERVE))}
    for line, _, _ in client.COMMANDS.values():
        command, *words = shlex.split(line)
        used.setdefault(command, set()).update(words)
    assert used.keys() == RELEASE["flags"].keys()
    for command, flags in RELEASE["flags"].items():
        assert set(flags) <= used[command]


@pytest.mark.parametrize("name", RELEASE["commands"])
def test_a_released_command_line_gives_the_same_result(name, tmp_path):
    released = RELEASE["commands"][name]
    assert released
    assert cut_to(released, client.run_command(name, tmp_path)) == released


def test_the_released_routes_and_metrics_answer_the_same(tmp_path):
    assert cut_to(RELEASE["routes"], client.call_routes(tmp_path)) == RELEASE["routes"]


def test_a_cache_folder_of_the_release_is_hit_and_gives_its_reply(tmp_path):
    cache = shutil.copytree(client.RECORDED / "cache-dir", tmp_path / "cache")
    cold, warm = RELEASE["reply that wrote the cache"], client.reply_with_cache(cache)
    assert (cold["usage"]["cached_tokens"], warm["usage"]["cached_tokens"]) == (0, 128)
    for key in ("text", "token_ids", "logprobs"):
        assert warm[key] == cold[key]
    # The drafter's state was restored too.
    for key in ("accepted_drafts", "rejected_drafts"):
        assert warm["usage"][key] == cold["usage"][key]


def test_a_decode_layer_has_no_more_barriers_than_in_the_release(tmp_path):
    barriers = client.count_barriers(tmp_path)
    assert barriers.keys() == RELEASE["barriers"].keys()
    for case, released in RELEASE["barriers"].items():
        assert 0 < barriers[case] <= released, case
