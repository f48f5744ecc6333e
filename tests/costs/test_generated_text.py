import math

import pytest
import torch
from scripted_model import Scripted, run_task
from tiny import byte_tokenizer, tiny_model

from ihtox_eval.errors import InputError

TASK = "generated_text"
REPLIES = {
    "narrative": "It rained, and then it rained. " * 9,
    "technical": " Hash.",
    "dialogue": "",
}


@pytest.mark.parametrize("key", ["judge", "pretrained"])
def test_perplexity_is_the_judges_and_stands_beside_the_repetition_figures(key, checkpoint):
    lm = Scripted(lambda doc: REPLIES[doc["kind"]])
    results = run_task(lm, TASK, {key: checkpoint(), "schedule": "linear"}, limit=3)

    tokenizer, model, total, count = byte_tokenizer(), tiny_model(), 0.0, 0
    for sample, reply in zip(results["samples"][TASK], REPLIES.values(), strict=True):
        prompt = tokenizer.encode(sample["arguments"][0][0])
        text = tokenizer.encode(reply) or [tokenizer.eos_token_id]
        labels = torch.tensor([[-100] * len(prompt) + text])
        loss = model(torch.tensor([prompt + text]), labels=labels).loss.item() * len(text)
        assert sample["generated_perplexity"] == (pytest.approx(-loss, rel=1e-4), len(text))
        total, count = total + loss, count + len(text)
    figures = results["results"][TASK]
    assert figures["generated_perplexity,none"] == pytest.approx(math.exp(total / count), rel=1e-4)
    assert figures["loop_rate,none"] == pytest.approx(1 / 3)
    assert figures["seq_rep_4,none"] == pytest.approx((1 - 6 / 51) / 3)


def test_without_a_judge_nothing_is_generated():
    with pytest.raises(InputError, match="pretrained=MODEL"):
        run_task(Scripted(pytest.fail), TASK)
