"""Model-written texts that are stuck, and texts that only look as if they were."""

import json
import random
from functools import reduce
from itertools import product

_random = random.Random(0)
WORDS = [f"{a}{b}{c}" for a, b, c in product("bdfgklmnprst", ["ar", "el", "im", "ov"], "adeknsu")]
_random.shuffle(WORDS)


def prose(sentences, seed=0):
    """Sentences of made-up words, no two alike."""
    rng = random.Random(seed)
    return "".join(" ".join(rng.sample(WORDS, 9)).capitalize() + ". " for _ in range(sentences))


def lines(count, line, start=1):
    return "".join(line(n) + "\n" for n in range(start, start + count))


def shuffled(choices, count, separator=" "):
    return separator.join(_random.choices(choices, k=count))


def clock(seconds):
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def hanoi(disks, source="A", spare="B", target="C"):
    if not disks:
        return ""
    move = f"Move disk {disks} from peg {source} to peg {target}.\n"
    return hanoi(disks - 1, source, target, spare) + move + hanoi(disks - 1, spare, source, target)


def collatz(n):
    steps = []
    while n > 1:
        rule, after = ("odd, so triple it", 3 * n + 1) if n % 2 else ("even, so halve it", n // 2)
        steps.append(f"Step {len(steps) + 1}: the number {n} is {rule} to get {after}.\n")
        n = after
    return "".join(steps)


def number(below=1000):
    return _random.randrange(below)


INTRO = prose(3)
TONES = ["positive", "negative", "neutral"]
DOUBTS = [
    "Wait, the answer could be twelve.",
    "But the question says each crate.",
    "So the answer is twelve.",
    "Hmm, let me read the question again.",
    "But maybe the answer is twelve!",
]

# Each is cut off inside its loop, and long enough for the watcher to be sure while it streams.
STUCK = {
    "sentence": ("exact loop", INTRO + "I am sorry about that. " * 30 + "I am so"),
    "one word": ("exact loop", INTRO + "court " * 200),
    "one letter": ("exact loop", "G" * 400),
    "exclamation marks": ("exact loop", "body { color: red" + "!" * 500),
    "closing brackets": ("exact loop", "print(f(x" + ")" * 900),
    "digits of a JSON number": ("exact loop", '{"width": 0.' + "0" * 900),
    "long paragraph": ("exact loop", INTRO + (prose(40, 1) + "\n\n") * 4),
    "Chinese": ("exact loop", "好的。" + "我们需要重新考虑这个问题，" * 20),
    "Thai": ("exact loop", "ขอบคุณมากครับ" * 40),
    "emoji": ("exact loop", "Done! " + "🎉✨" * 150),
    "broken character": ("exact loop", "完了しました。" * 40 + "完\ufffd"),
    "replacement characters": ("exact loop", INTRO + "\ufffd" * 700),
    "white space in JSON": ("exact loop", '{"a": 1,' + shuffled([" ", "\n", "\t"], 800, "")),
    "escaped line ends": ("exact loop", '{"text": "Dear all' + "\\n" * 500),
    "table rule": ("exact loop", "| Name | Notes |\n|:---|:" + "-" * 1000),
    "blank table rows": ("exact loop", "<table>" + "<tr><td></td><td></td></tr>" * 200),
    "JSON element": ("exact loop", '{"items": [' + '{"name": "flour", "cups": 1}, ' * 30),
    "boxes": ("exact loop", '{"boxes": [' + "[102, 55, 230, 400], " * 30),
    "code line": ("exact loop", "```python\n" + "import os\nimport sys\n" * 30),
    "numbered line": ("rising numbers", lines(90, lambda n: f"* **Bin {n}:** 3 + 5 + 7 = 15")),
    "two numbered steps": (
        "rising numbers",
        lines(40, lambda n: f"## Step {n}: " + ("Add the rest.", "Take it away again.")[n % 2]),
    ),
    "real list, then one item": (
        "rising numbers",
        lines(12, lambda n: f"{n}. The {WORDS[n]} bakery")
        + lines(70, lambda n: f"{n}. The Sweet Spot", 13),
    ),
    "transcript": (
        "rising numbers",
        lines(40, lambda n: f"[{clock(30 * n)}.{number():03} --> {clock(30 * n + 29)}.0] Cut it."),
    ),
    "subtitles": (
        "rising numbers",
        lines(
            40, lambda n: f"{n}\n{clock(4 * n)},000 --> {clock(4 * n + 3)},500\nご視聴ありがとう\n"
        ),
    ),
    "segments": (
        "rising numbers",
        "[" + lines(30, lambda n: f'{{"id": {n}, "start": {n * 2.3:.2f}, "text": "Thank you."}},'),
    ),
    "seconds": (
        "rising numbers",
        lines(40, lambda n: f"[{n * 3.1:.2f}s -> {n * 3.1 + 2:.2f}s] Thanks for watching!"),
    ),
    "log lines": (
        "rising numbers",
        lines(40, lambda n: f"2026-03-01 {clock(7 * n + number(5))} INFO retrying the upload"),
    ),
    "inline counter": (
        "rising numbers",
        "".join(f"Let me try again (attempt {n}). " for n in range(1, 60)),
    ),
    "doubts in any order": ("near-repeat", INTRO + shuffled(DOUBTS, 120)),
    "numbered doubts": ("near-repeat", lines(120, lambda n: f"{n}. {shuffled(DOUBTS, 1)}")),
    "changing case": (
        "near-repeat",
        shuffled(["I will stop now.", "I WILL STOP NOW!", "i will stop now,", "Bye."], 250),
    ),
    "Chinese doubts": (
        "near-repeat",
        shuffled(
            ["等等，答案可能是十二。", "但是题目说的是每一箱。", "让我再读一遍题目。"], 250, ""
        ),
    ),
    "ever deeper": ("near-repeat", lines(45, lambda n: " " * 2 * n + '"data": {"type": "json",')),
    "tags in any order": (
        "near-repeat",
        '{"tags": [' + shuffled([f'"{word} tree"' for word in WORDS[:9]], 600, ", "),
    ),
    "search without end": (
        "enumeration",
        lines(120, lambda n: f"If n = {n}, we get {n * n + 7}, which is not a multiple of 4."),
    ),
    "counting": ("enumeration", "The values are " + ", ".join(map(str, range(1, 1777)))),
    "numbered keys": ("enumeration", "[" + "".join(f'"item_{n}", ' for n in range(700))),
    "numbered blank rows": ("enumeration", lines(700, lambda n: f"| {n} |  |  |")),
    "bare numbering": ("rising numbers", lines(1400, lambda n: f"{n}.")),
    "keys without values": ("exact loop", '{"game": {' + '"League of Legends": ' * 30),
    "objects that never close": ("exact loop", '{"details": ' * 36),
    "very long passage": ("exact loop", INTRO + prose(250, 3) * 4),
    "growing chain": (
        "near-repeat",
        lines(90, lambda n: f"So the chain is {' -> '.join(WORDS[n::-1])}."),
    ),
    "growing keys": ("near-repeat", "{" + lines(45, lambda n: f'"age{"_of_father" * n}": "Jo",')),
    "growing keys in camelCase": (
        "near-repeat",
        "{" + lines(45, lambda n: f'"{"".join(map(str.title, WORDS[:n]))}": null,'),
    ),
    "ever deeper arrays": ("enumeration", "".join(f'["{word}", ' for word in WORDS[:200])),
    "ever deeper bullets": ("enumeration", lines(100, lambda n: f"{'  ' * n}- {WORDS[n]}")),
    "growing sum": ("near-repeat", lines(60, lambda n: "x = " + " + ".join(map(str, range(n))))),
    "nesting under new keys": ("enumeration", lines(70, lambda n: f'{" " * n}"{WORDS[n]}": {{')),
    "frame with new nouns": (
        "enumeration",
        "".join(f"The {word} is a part of the world. " for word in WORDS[:120]),
    ),
    "search in no order": (
        "enumeration",
        lines(
            30,
            lambda n: (
                f"Next, let us try x = {n * 37 % 101}. Putting it into the first equation gives "
                f"{n * 53 % 97} on the left and {n * 29 % 89} on the right. These are not equal, "
                "so this value does not work and we have to look for another one."
            ),
        ),
    ),
    "search in LaTeX": (
        "enumeration",
        lines(90, lambda n: f"- \\( {n}^2 + 1 = {n * n + 1} \\equiv {n * n % 7} \\pmod{{7}} \\)"),
    ),
}

_EMPTY_BOARD = {"board": [[{"piece": None}] * 8] * 8}
_BOILERPLATE = {"active": True, "plan": "standard with support", "notes": prose(4, 2)}

# None is stuck at any point, so each may be cut anywhere.
HEALTHY = {
    "prose": prose(150),
    "board": json.dumps(_EMPTY_BOARD),
    "indented board": json.dumps(_EMPTY_BOARD, indent=2),
    "chess board": json.dumps([[{"piece": "pawn", "side": s}] * 8 for s in "wb"], indent=2),
    "Go board": lines(19, lambda n: ". " * 19),
    "matrix of zeros": lines(16, lambda n: "[" + "0, " * 15 + "0],"),
    "blank form": "<table>" + "<tr><td></td><td></td><td></td></tr>" * 12 + "</table>\nSigned:",
    "numbered blank form": lines(30, lambda n: f"| {n} |      |      |      |"),
    "rules": "=" * 100 + "\nReport\n" + "=" * 100 + "\n" + INTRO,
    "paths": lines(
        90, lambda n: f"- tenants/north-4471/regions/eu-west/buckets/{WORDS[n]}-archive"
    ),
    "numbered files": lines(25, lambda n: f"s3://lake/events/daily/part-{n:05}.snappy.parquet"),
    "table of data": lines(200, lambda n: f"| {n} | north field | {number()} | {number(40)}.5 |"),
    "loan table": lines(180, lambda n: f"| {n} | {900 - 2 * n} | {100 + 2 * n} | {9000 - 9 * n} |"),
    "CSV": lines(300, lambda n: f"2026-01-{n // 11 + 1:02},{n},{number()},{number()}"),
    "readings": json.dumps([{"id": n, "at": "north field", "mm": number()} for n in range(150)]),
    "records": json.dumps([{"name": word, **_BOILERPLATE} for word in WORDS[:25]], indent=2),
    "test vectors": lines(150, lambda n: f"assert crc(0x{number(2**32):08x}) == {number(2**16)}"),
    "random numbers": ", ".join(str(number()) for _ in range(1200)),
    "bits": shuffled("01", 2500, ", "),
    "labels": shuffled(["positive", "negative", "neutral"], 600, "\n"),
    "numbered labels": lines(400, lambda n: f"{n}. {shuffled(['spam', 'not spam'], 1)}"),
    "truth table": lines(128, lambda n: " | ".join("TF"[n >> bit & 1] for bit in range(7))),
    "counting to 200": ", ".join(map(str, range(1, 201))),
    "times table": lines(100, lambda n: f"{n // 10} x {n % 10} = {n // 10 * (n % 10)}", 0),
    "Collatz": collatz(871),
    "Hanoi": hanoi(7),
    "FizzBuzz": lines(400, lambda n: "Fizz" * (n % 3 == 0) + "Buzz" * (n % 5 == 0) or str(n)),
    "facts in one pattern": lines(90, lambda n: f"In {1900 + n} the town had {number()} orchards."),
    "song": "".join(
        prose(4, n) + "\n" + "Let the river run,\n" * 3 + prose(3, 9) for n in range(4)
    ),
    "chain of facts": prose(20)
    + lines(150, lambda n: f"So {WORDS[n]} is an heir of {WORDS[n + 1]}."),
    "list in one frame": lines(60, lambda n: f"{n}. The {WORDS[n]} lives in the forest."),
    "sorting steps": lines(40, lambda n: f"Pass {n}: {[*range(n), *range(40, n, -1)][::3]}"),
    "deep JSON": json.dumps(
        [reduce(lambda inner, key: {key: inner}, WORDS[n : n + 8], n) for n in range(0, 200, 8)]
    ),
    "a verdict on each review": lines(
        90, lambda n: f"Review {n}: The tone of this review is {shuffled(TONES, 1)}."
    ),
    "triangle": lines(30, lambda n: " " * n + "*" * (61 - 2 * n)),
    "intervals": lines(60, lambda n: f"The {WORDS[n]} lies in [{number()}, {number()})."),
    "draft, then the same answer": f"<think>{prose(30)}</think>{prose(30)}",
}
