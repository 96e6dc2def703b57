"""Reading a reward from what a verifier did, and deciding whose fault a missing one is."""

import pytest

from fairtrial.records.trial import VerifierResult
from fairtrial.trial.grading.reward import RewardReading, read_reward, verdict_from_reading


@pytest.mark.parametrize(
    ("txt", "document", "reward"),
    [
        (" 1\r\n", None, 1),
        ("0.25", None, 0.25),
        ("7", None, 7),
        (None, '{"reward": 1, "other": [1]}', 1),
        (None, '{"reward": true}', 1),
        ("1", '{"reward": 0}', 0),
        ("0", '{"reward": 1}', 0),
        ("1", '{"accuracy": 0.5}', 1),
        *((text, None, None) for text in (None, "", "\n", "nan", "inf", "-1", "1\n0", "1_0", "pass")),
        *((None, text, None) for text in ("", "1", "{}", '{"reward": null}', '{"reward": "1"}', '{"reward": NaN}')),
        ("-1", '{"reward": 1}', None),
        ("1", "", None),
    ],
)
def test_reward_files_give_the_lower_reward_or_a_problem(txt, document, reward):
    reading = read_reward("reward-file", VerifierResult(exit_code=0, reward_txt=txt, reward_json=document))
    assert (reading.reward, reading.problem is None) == (reward, reward is not None)


@pytest.mark.parametrize(
    ("contract", "observed", "reward"),
    [
        ("exit-code", {"exit_code": 0, "reward_txt": "0"}, 1),
        ("exit-code", {"exit_code": 139, "reward_txt": "1"}, 0),
        ("exit-code", {"exit_code": 0, "trouble": "it filled the disk"}, None),
        ("reward-file", {"exit_code": 1, "reward_txt": "1"}, 1),
        ("reward-file", {"exit_code": 137, "reward_txt": "1"}, None),
        ("reward-file", {"exit_code": 0, "reward_txt": "0", "failed_hook": "no git"}, None),
        ("reward-file", {"exit_code": 0, "reward_txt": "1", "failed_hook": "no git"}, 1),
    ],
)
def test_there_is_no_fallback_between_contracts_and_a_crash_never_passes(contract, observed, reward):
    assert read_reward(contract, VerifierResult(**observed)).reward == reward


def test_the_control_decides_whose_fault_a_missing_reward_is():
    broken = RewardReading(problem="no file")
    verdicts = [
        verdict_from_reading(broken, lambda: RewardReading(1)),
        verdict_from_reading(broken, lambda: broken),
        verdict_from_reading(RewardReading(0), lambda: 1 / 0),
    ]
    assert [(verdict.reward, verdict.fault) for verdict in verdicts] == [(0, "agent"), (None, "task"), (0, None)]
