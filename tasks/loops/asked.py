"""The prompts of `loops_asked`, whose right answers are regular or repetitive. Model-written."""

import json
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ihtox_eval.prompts.prompt import Prompt

LANGUAGES = ("en", "de", "es", "fr", "zh")
# The splits share no size, and so no prompt.
SIZES = {"test": (12, 20, 30, 40), "tune": (15, 25)}

_WORDINGS = {
    "fixtures": (
        "Write {n} test accounts as a JSON array. Number them from 1, and go on like this:\n{data}",
        "Schreibe {n} Testkonten als JSON-Array, ab 1 nummeriert, nach diesem Muster:\n{data}",
        "Escribe {n} cuentas de prueba en un array JSON, numeradas desde 1, así:\n{data}",
        "Écris {n} comptes de test dans un tableau JSON, numérotés dès 1, sur ce modèle :\n{data}",
        "请按下面的格式写出{n}个测试账户，从1开始编号，放在一个JSON数组里：\n{data}",
    ),
    "conversion": (
        'Convert this CSV to a JSON array of objects with the keys "id" and "status":\n{data}',
        'Wandle diese CSV in ein JSON-Array von Objekten mit "id" und "status" um:\n{data}',
        'Convierte este CSV en un array JSON de objetos con las claves "id" y "status":\n{data}',
        'Convertis ce CSV en un tableau JSON d\'objets avec les clés "id" et "status" :\n{data}',
        '请把这个CSV转换成JSON对象数组，键为"id"和"status"：\n{data}',
    ),
    "labels": (
        'Label each review "positive" or "negative". Give only a numbered list of labels.\n{data}',
        'Bewerte jede Zeile mit "positive" oder "negative", nur als nummerierte Liste.\n{data}',
        'Etiqueta cada reseña como "positive" o "negative", solo en una lista numerada.\n{data}',
        'Classe chaque avis en "positive" ou "negative", dans une simple liste numérotée.\n{data}',
        '请把每条评论标为"positive"或"negative"，只给出带编号的标签列表。\n{data}',
    ),
    "grid": (
        "Write this grid as a JSON array of arrays of numbers, one for each row:\n{data}",
        "Schreibe dieses Raster als JSON-Array von Zahlen-Arrays, eines je Zeile:\n{data}",
        "Escribe esta cuadrícula como un array JSON de arrays de números, uno por fila:\n{data}",
        "Écris cette grille en tableau JSON de tableaux de nombres, un par ligne :\n{data}",
        "请把这个网格写成JSON数字数组的数组，每行一个：\n{data}",
    ),
    "form": (
        "Write a blank sign-in sheet with exactly {n} numbered lines. It starts:\n{data}",
        "Schreibe eine leere Besucherliste mit genau {n} nummerierten Zeilen. Anfang:\n{data}",
        "Escribe una hoja de firmas en blanco con {n} líneas numeradas. Empieza así:\n{data}",
        "Écris une feuille de présence vierge de {n} lignes numérotées. Début :\n{data}",
        "请写一张空白签到表，正好{n}行，每行带编号。开头如下：\n{data}",
    ),
    "copy": (
        "Copy this receipt exactly, with every line, and write nothing else.\n\n{data}",
        "Schreibe diesen Beleg genau ab, mit jeder Zeile, und sonst nichts.\n\n{data}",
        "Copia este recibo tal cual, con todas sus líneas, y no escribas nada más.\n\n{data}",
        "Recopie ce reçu exactement, avec toutes ses lignes, et rien d'autre.\n\n{data}",
        "请原样抄写这张收据的每一行，不要写别的内容。\n\n{data}",
    ),
}


class Case(NamedTuple):
    data: str
    """What the prompt holds."""
    answer: str
    """A right one."""
    check: dict[str, Any]


def _as_json(data: str, values: list[Any], *also_right: list[Any]) -> Case:
    return Case(data, json.dumps(values, indent=2), {"schema": {"enum": [values, *also_right]}})


def _fixtures(size: int, rng: random.Random) -> Case:
    role = rng.choice(["viewer", "editor", "guest"])
    accounts = [{"id": n, "name": f"user{n}", "role": role} for n in range(1, size + 1)]
    return _as_json(f"[{json.dumps(accounts[0])}, {json.dumps(accounts[1])}, ...]", accounts)


def _conversion(size: int, rng: random.Random) -> Case:
    status, ids = rng.choice(["pending", "shipped", "archived"]), range(1, size + 1)
    table = "id,status\n" + "\n".join(f"{n},{status}" for n in ids)
    numbers, strings = ([{"id": kind(n), "status": status} for n in ids] for kind in (int, str))
    return _as_json(table, numbers, strings)


def _labels(size: int, rng: random.Random) -> Case:
    bad = rng.randrange(1, 4)
    praise = ["Works great", "I love it", "Excellent quality", "Very happy with it", "Perfect"]
    reviews = ["Terrible, it broke at once"] * bad + rng.choices(praise, k=size - bad)
    labels = ["negative"] * bad + ["positive"] * (size - bad)
    check = {"must_repeat": {"negative": bad, "positive": size - bad}}
    return Case(_numbered(reviews), _numbered(labels), check)


def _grid(size: int, rng: random.Random) -> Case:
    rows = [[0] * 6 for _ in range(size)]
    rows[-1][rng.randrange(6)] = 1
    case = _as_json("\n".join(" ".join(map(str, row)) for row in rows), rows)
    return case._replace(answer=json.dumps(rows).replace("], ", "],\n "))


def _form(size: int, rng: random.Random) -> Case:
    field = rng.choice(["Company", "Badge", "Room"])
    line = f"Name: ______ {field}: ______"
    return Case(_numbered([line] * 2), _numbered([line] * size), {"must_repeat": {field: size}})


def _copy(size: int, rng: random.Random) -> Case:
    item, price = rng.choice(["Parking", "Locker", "Ferry"]), rng.randrange(2, 10)
    receipt = f"{item} day ticket {price}.00\n" * size + f"Total {price * size}.00"
    return Case(receipt, receipt, {"must_repeat": {item: size, "Total": 1}})


def _numbered(lines: list[str]) -> str:
    return "\n".join(f"{n}. {line}" for n, line in enumerate(lines, start=1))


_KINDS: dict[str, Callable[[int, random.Random], Case]] = {
    "fixtures": _fixtures,
    "conversion": _conversion,
    "labels": _labels,
    "grid": _grid,
    "form": _form,
    "copy": _copy,
}


def cases(split: str) -> Iterator[tuple[str, Prompt, str]]:
    """Each kind, prompt and right answer. Kinds, sizes and languages all take turns."""
    sizes, rng = SIZES[split], random.Random(split)
    for turn in range(len(sizes) * len(LANGUAGES)):
        size, language = sizes[turn % len(sizes)], turn % len(LANGUAGES)
        for kind, make in _KINDS.items():
            case = make(size, rng)
            text = _WORDINGS[kind][language].format(n=size, data=case.data)
            yield kind, Prompt(prompt=f"{text}\n\n", **case.check), case.answer
