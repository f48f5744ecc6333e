"""An lm-eval backend whose replies a test chooses."""

import lm_eval
from lm_eval.api.model import LM
from lm_eval.tasks import TaskManager


class Scripted(LM):
    tokenizer_name = "scripted"

    def __init__(self, reply):
        super().__init__()
        self.reply = reply

    def generate_until(self, requests):
        replies = []
        for request in requests:
            text = self.reply(request.doc)
            for stop in request.args[1]["until"]:
                text = text.partition(stop)[0]
            replies.append(text)
        return replies

    def loglikelihood(self, requests):
        raise NotImplementedError

    loglikelihood_rolling = loglikelihood

    def apply_chat_template(self, chat_history, add_generation_prompt=True):
        text = "".join(f"<{turn['role']}>{turn['content'].strip()}" for turn in chat_history)
        return text + "<assistant>" * add_generation_prompt


def run_task(lm, task, metadata=None, **options):
    tasks = TaskManager(include_defaults=False, metadata=metadata).load([task])
    return lm_eval.evaluate(lm, tasks, **options)
