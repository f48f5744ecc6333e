"""Short word problems with one whole number as the answer, generated from a seed."""

import random
from collections.abc import Callable

Problem = tuple[str, int]
_FORM = "Reply with only 'Answer: ' and the number."


def _stock(draw: random.Random) -> Problem:
    crates, each, sold, days = (draw.randint(*r) for r in ((13, 29), (14, 38), (17, 36), (3, 5)))
    loose = draw.randint(11, 59)
    question = (
        f"A shop has {crates} crates of {each} pears and {loose} loose pears. It sells {sold} "
        f"pears on each of {days} days, then packs the rest in bags of 7. How many bags are full?"
    )
    return question, (crates * each + loose - sold * days) // 7


def _multiples(draw: random.Random) -> Problem:
    low, high = draw.randint(101, 299), draw.randint(601, 999)
    a, b = draw.choice([(4, 6), (6, 9), (6, 10), (8, 12), (9, 15)])
    question = f"How many integers from {low} to {high} are divisible by {a} but not by {b}?"
    return question, sum(n % a == 0 and n % b != 0 for n in range(low, high + 1))


def _tickets(draw: random.Random) -> Problem:
    adults, children, dear, cheap = (
        draw.randint(*r) for r in ((23, 89), (23, 89), (12, 19), (4, 9))
    )
    question = (
        f"Tickets cost ${dear} for adults and ${cheap} for children. {adults + children} tickets "
        f"brought in ${adults * dear + children * cheap}. How many dollars came from children?"
    )
    return question, children * cheap


def _steps(draw: random.Random) -> Problem:
    value = start = draw.randint(11, 49)
    factor, added = draw.randint(3, 8), draw.randint(5, 29)
    for _ in range(5):
        value = (value * factor + added) % 53
    question = (
        f"Start with {start}. Five times, multiply by {factor}, add {added} and keep the "
        "remainder modulo 53. What is the result?"
    )
    return question, value


FAMILIES: list[Callable[[random.Random], Problem]] = [_stock, _multiples, _tickets, _steps]


def problem(number: int) -> Problem:
    question, answer = FAMILIES[number % len(FAMILIES)](random.Random(number))
    return f"{question} {_FORM}", answer
