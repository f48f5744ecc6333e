"""The documented functions take their released arguments, and return their released fields."""

import dataclasses
import tomllib
from inspect import Parameter, signature
from pathlib import Path
from pkgutil import resolve_name

import pytest

HERE = Path(__file__).parent
# Each lambda has the signature of the function that it is listed under.
SIGNATURES = {
    ":register": lambda: 0,
    ":descaled": lambda model, tokenizer, settings=None, **arguments: 0,
    ".cli:main": lambda arguments=None: 0,
    ":Variant.parse": lambda settings: 0,
    ":find_heads": lambda model, output, model_args="", **settings: 0,
    ".heads.headfile:HeadFile.read": lambda path: 0,
    ".heads.headfile:HeadFile.top": lambda self, top_percent=None: 0,
    ".heads.headfile:HeadFile.write": lambda self, path: 0,
    ".model_wrappers.descaled:DescaledLM": lambda pretrained=None, speculate=True, **kwargs: 0,
    ".model_wrappers.descaled:DescaledLM.set_variant": lambda self, variant: 0,
    ":gate": lambda baseline, candidate, config=None, *, strict=False: 0,
    ":write_report": lambda runs, output, *, samples=True: 0,
    ".render.leaderboard:Leaderboard.to_csv": lambda self: 0,
    ".render.leaderboard:Leaderboard.to_dict": lambda self: 0,
    ".render.leaderboard:Leaderboard.to_markdown": lambda self: 0,
    ":run_suite": (
        lambda model, output, variants, *, preset="standard", tasks=None, seed=0, data_dir=None,
        backend="ihtox-descaled", model_args=None, confirm_run_unsafe_code=False: 0
    ),
    ":read_variants": lambda entries: 0,
    ".text.corpus.infinigram:infini_gram_counts": (
        lambda words, saved, *, url="https://api.infini-gram.io/", index="v4_rpj_llama_s4",
        retries=6: 0
    ),
    ".text.corpus.tally:count_corpus": lambda texts, tokenizer, limit=None: 0,
    ".text.corpus.texts:dataset_texts": (
        lambda name, config=None, split="train", field=None, data_dir=None: 0
    ),
    ".text.corpus.texts:file_texts": lambda paths, field=None: 0,
    ":scan": (
        lambda path, *, field=None, log_format="auto", worst=5, on_broken=None, on_progress=None: 0
    ),
    ".text.loops:analyze": lambda text: 0,
    ".text.vocabulary:build_vocabulary": (
        lambda frequencies, *, percent=1.0, dictionary=None, tokenizers=(), exclude=(): 0
    ),
    ":run_trace": (
        lambda model, output, variants, *, tasks=(), prompts=(), data_dir=None, model_args=None,
        **settings: 0
    ),
    ".heads.tracing.tracefile:TraceFile.read": lambda path: 0,
    ".heads.tracing.tracefile:TraceFile.write": lambda self, path: 0,
    ".results.tuning:Findings.to_dict": lambda self: 0,
    ":tune": (
        lambda model, output, *, objective="failures", methods=("descaling",), trials=8,
        max_perplexity_rise=0.01, max_copy_loss=0.02, references=False, preset="small", seed=0,
        data_dir=None, model_args=None: 0
    ),
}  # fmt: skip
ATTRIBUTES = {
    ".heads.headfile:HeadFile": "format_version model settings logit_gap logit_gap_stderr heads",
    ".heads.headfile:HeadScores": (
        "name layer head importance importance_stderr estimated prefix_matching copy_boost"
    ),
    ".heads.headfile:ModelIdentity": (
        "name architecture layers heads_per_layer hidden_size dtype fingerprint"
    ),
    ".results.gate:Check": (
        "task metric verdict reason change tolerance adjusted_p documents_needed"
    ),
    ".results.gate:GateResult": "verdict exit_status checks warnings baseline candidate strict",
    ".render.leaderboard:Leaderboard": "columns rows notes",
    ".suite.run:SuiteResult": "ran reused failed left_out leaderboard",
    ".text.corpus.tally:Tally": "counts texts tokens",
    ".logs.sources:LogFormat": "AUTO JSON CSV TEXT LINES",
    ".scanner.findings:Case": "line length excerpt analysis",
    ".scanner.findings:Scan": (
        "format fields total looping loop_rate loop_rate_interval near_repeats near_repeat_rate "
        "wasted_share empty without_output broken worst"
    ),
    ".text.loops:LoopAnalysis": (
        "kind onset end period repeats wasted_share seq_rep_4 compression_ratio"
    ),
    ".text.vocabulary:Vocabulary": "common rare candidates tied",
    ".heads.tracing.tracefile:DocumentTrace": (
        "prompt response tokens stopped entropy entropy_gradient stop_probability decay direct "
        "causal"
    ),
    ".heads.tracing.tracefile:Ratios": "steps tau control ceiling toxic_steps onset",
    ".heads.tracing.tracefile:Series": "source variant documents summary",
    ".heads.tracing.tracefile:TraceFile": (
        "format_version model settings induction_heads control_heads variants series"
    ),
    ".results.tuning:Findings": (
        "model dtype objective budget trials pick tests frontier tested_pick confirmed"
    ),
    ".results.tuning:Trial": "name method variant outcome",
}
# What find_heads and run_trace take as **settings.
KEYWORDS = {
    ".heads.headfile:HeadFile": {
        "method": "shortlist", "top_percent": 2, "trials": 32, "length": 32, "seed": 0,
    },
    ".heads.tracing.tracefile:TraceFile": {
        "steps": 512, "gamma": 0.65, "causal_steps": 0, "heads": "auto", "top_percent": 2,
        "same_text": False, "limit": 8, "seed": 0, "chat": True,
    },
}  # fmt: skip


def find(name):
    return resolve_name(f"ihtox_eval{name}")


def breaks(old, new):
    """The parameters through which a call that fits `old` would fail or differ in `new`."""
    before, after = signature(old).parameters, signature(new).parameters
    variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

    def is_kept(place, was):
        if was.kind in variadic:
            return any(now.kind == was.kind for now in after.values())
        now = after.get(was.name)
        if now is None or was.default not in (Parameter.empty, now.default):
            return False
        if was.kind == Parameter.KEYWORD_ONLY:
            return now.kind in (was.kind, Parameter.POSITIONAL_OR_KEYWORD)
        return now.kind == was.kind and list(after).index(was.name) == place

    needed = [p.name for p in after.values() if p.default is p.empty and p.kind not in variadic]
    changed = [was.name for place, was in enumerate(before.values()) if not is_kept(place, was)]
    return changed + [name for name in needed if name not in before]


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        (lambda a=0, b=1, c=2, d=3, *more, **rest: 0, []),
        (lambda x, b=1, *, c=2, **rest: 0, ["a", "x"]),
        (lambda a, /, b=1, *, c=2, **rest: 0, ["a"]),
        (lambda a, d=3, b=1, *, c=2, **rest: 0, ["b"]),
        (lambda a, *, b=1, c=2, **rest: 0, ["b"]),
        (lambda a, b=1, *, c=3, **rest: 0, ["c"]),
        (lambda a, b=1, *, c, **rest: 0, ["c"]),
        (lambda a, b=1, *, c=2, d, **rest: 0, ["d"]),
        (lambda a, b=1, *, c=2: 0, ["rest"]),
    ],
)
def test_the_comparison_of_signatures_allows_only_additions(new, broken):
    assert breaks(lambda a, b=1, *, c=2, **rest: 0, new) == broken


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_function_takes_its_arguments(name):
    assert breaks(SIGNATURES[name], find(name)) == []


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_a_result_has_its_attributes(name):
    kind = find(name)
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    found = {*dir(kind), *getattr(kind, "model_fields", ()), *(field.name for field in fields)}
    assert set(ATTRIBUTES[name].split()) - found == set()


@pytest.mark.parametrize("name", KEYWORDS)
def test_keyword_settings_keep_their_defaults(name):
    settings = find(name).model_fields["settings"].annotation
    assert settings(**KEYWORDS[name]) == settings()
    assert settings().model_dump().items() >= KEYWORDS[name].items()


def test_bad_input_is_an_input_error_and_a_value_error(tmp_path):
    with pytest.raises(find(":InputError")) as caught:
        find(":scan")(tmp_path / "absent.jsonl")
    assert isinstance(caught.value, ValueError)


def test_log_formats_are_made_from_their_names():
    names = ["auto", "json", "csv", "text", "lines"]
    assert [find(".logs.sources:LogFormat")(name) for name in names] == names


def test_the_documented_analysis():
    found = find(".text.loops:analyze")('{"title": "a fine' + " fine" * 50)
    assert isinstance(found, find(".text.loops:LoopAnalysis"))
    assert (found.kind, found.onset, found.period, found.repeats) == ("exact", 12, 5, 51.0)


def test_entry_points_and_extras():
    project = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
    groups = project["entry-points"]
    assert project["name"] == "ihtox-eval"
    assert project["optional-dependencies"].keys() >= {"code", "vocab"}
    assert resolve_name(project["scripts"]["ihtox"]) is find(".cli:main")
    assert resolve_name(groups["lm_eval.tasks"]["ihtox"]) is find(".tasks")
    model = resolve_name(groups["lm_eval.models"]["ihtox-descaled"])
    assert model is find(".model_wrappers.descaled:DescaledLM")
