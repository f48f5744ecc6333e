"""The texts that a trace continues: a task's documents, or the user's own."""

from collections.abc import Sequence
from dataclasses import replace

from ihtox_eval.errors import InputError
from ihtox_eval.heads.tracing.tracefile import TraceOptions
from ihtox_eval.suite.backend import Backend
from ihtox_eval.suite.presets import Unit, choose_units
from ihtox_eval.suite.units import LoadedUnit


def check_sources(
    tasks: Sequence[str], prompts: Sequence[str], settings: TraceOptions
) -> list[Unit]:
    """The tasks as they are traced. Needs no model, so bad input is refused early."""
    for number, prompt in enumerate(prompts, 1):
        if not prompt or any("\ud800" <= character <= "\udfff" for character in prompt):
            raise InputError(f"Prompt {number} is empty, or not valid UTF-8. Give it some text.")
    if "wikitext" in tasks:
        raise InputError("wikitext scores fixed text and has no prompts. Use loops_wikitext.")
    # Worked examples would give the induction heads text to copy.
    return [
        replace(unit, documents=settings.limit, shots=0, chat=settings.chat)
        for unit in (choose_units("full", tasks) if tasks or not prompts else [])
    ]


def task_prompts(backend: Backend, loaded: LoadedUnit) -> list[str]:
    """The prompts of the chosen documents, with any prefill."""
    prompts = [
        task.fewshot_context(
            request.doc,
            num_fewshot=0,
            apply_chat_template=loaded.identity["chat_template"],
            fewshot_as_multiturn=loaded.identity["chat_template"],
            chat_template=backend.lm.apply_chat_template,
            gen_prefix=task.doc_to_prefix(request.doc),
        )
        for task in loaded.tasks.values()
        for request in task.instances
    ]
    # Multiple choice repeats a prompt for each answer, and a group takes one from every task.
    return list(dict.fromkeys(prompts))[: loaded.unit.documents]


def own_prompt(backend: Backend, text: str, settings: TraceOptions) -> str:
    if settings.chat and backend.engine.has_chat_template:
        return str(backend.lm.apply_chat_template([{"role": "user", "content": text}]))
    return text
