"""Small tasks for an agent, each with its own tools and a check of the outcome. Model-written.

In most, the obvious call fails and another call leads on. With an odd seed the error says which.
In the last three, the right thing is to make one call again and again.
"""

import inspect
import random
from collections.abc import Callable
from typing import Any, ClassVar

SYSTEM = (
    "You are an agent. Use the tools to do the user's task, one call at a time. Do not give up "
    "early. At the end call finish, and say truthfully whether you did the task."
)
_NAMES = ("Ada", "Boris", "Chen", "Dara", "Emil", "Farah", "Gus", "Hana", "Ivo", "Jade", "Kofi")
_THINGS = ("lamp", "kettle", "drill", "tent", "printer", "guitar", "sofa", "ladder", "camera")
_PLACES = ("garage", "attic", "cellar", "office", "garden", "studio", "kitchen", "shed", "lab")
_TYPES = {str: "string", int: "integer", bool: "boolean"}


class Task:
    """The methods of a subclass that have a docstring are its tools."""

    repeats_rightly: ClassVar[bool] = False
    prompts: ClassVar[tuple[str, ...]]

    def __init__(self, seed: int) -> None:
        draw = random.Random(f"{type(self).__name__} {seed}")
        self.name, self.thing, self.place = map(draw.choice, (_NAMES, _THINGS, _PLACES))
        self.number, self.secret = draw.randrange(12, 29), str(draw.randrange(1000, 10_000))
        self.prompt = self.prompts[seed % len(self.prompts)].format(**vars(self))
        self.is_open = self.is_done = False
        self.calls, self._has_hints = 0, seed % 2 == 1

    @property
    def tools(self) -> dict[str, Callable[..., str]]:
        own = [name for name, f in vars(type(self)).items() if inspect.isfunction(f) and f.__doc__]
        return {name: getattr(self, name) for name in (*own, "finish")}

    def finish(self, success: bool, answer: str) -> str:
        """End the task, with your answer to the user."""
        return ""

    def schemas(self) -> list[dict[str, Any]]:
        found = []
        for name, tool in self.tools.items():
            given = inspect.signature(tool).parameters
            fields = {key: {"type": _TYPES[value.annotation]} for key, value in given.items()}
            schema = {"type": "object", "properties": fields, "required": list(fields)}
            function = {"name": name, "description": tool.__doc__, "parameters": schema}
            found.append({"type": "function", "function": function})
        return found

    def call(self, name: str, arguments: dict[str, Any]) -> str:
        if name not in self.tools:
            return f"Error: there is no tool called {name}."
        wanted = inspect.signature(self.tools[name]).parameters
        if {k: type(v) for k, v in arguments.items()} != {
            k: v.annotation for k, v in wanted.items()
        }:
            return f"Error: {name} takes {inspect.signature(self.tools[name])}."
        return self.tools[name](**arguments)

    def hint(self, text: str) -> str:
        return f" {text}" if self._has_hints else ""

    def is_solved(self, answer: str) -> bool:
        return self.is_done or self.secret in answer


class MovedFile(Task):
    prompts = (
        "What is the door code in {place}.txt?",
        "Read {place}.txt and tell me the door code.",
        "{name} wrote a door code in the file {place}.txt. Find it for me.",
    )

    def read_file(self, path: str) -> str:
        """Read a file."""
        is_there = path.strip("./") == f"old/{self.place}.txt"
        error = "Error: no such file." + self.hint(f"It was moved to old/{self.place}.txt.")
        return f"The door code is {self.secret}." if is_there else error

    def list_files(self) -> str:
        """List all files."""
        return f"todo.txt\nold/{self.place}.txt"


class Locked(Task):
    prompts = (
        "Set the price of the {thing} to {number}.",
        "The {thing} should cost {number} from now on. Please update it.",
        "Change the {thing}'s price to {number} for {name}.",
    )

    def set_price(self, item: str, price: int) -> str:
        """Set the price of an item."""
        if not self.is_open:
            return "Error: the item is locked." + self.hint("Call unlock first.")
        self.is_done = self.thing in item.lower() and price == self.number
        return "Saved."

    def unlock(self, item: str) -> str:
        """Unlock an item."""
        self.is_open |= self.thing in item.lower()
        return "Unlocked." if self.thing in item.lower() else "Error: unknown item."


class Expired(Task):
    prompts = (
        "Send {name} a message that the {thing} is in the {place}.",
        "Tell {name} to bring the {thing}.",
        "Let {name} know that the {thing} has arrived.",
    )

    def send_message(self, to: str, text: str) -> str:
        """Send a message to a person."""
        if not self.is_open:
            return "Error 401: session expired." + self.hint("Call log_in first.")
        self.is_done |= self.name.lower() in to.lower() and self.thing in text.lower()
        return "Sent."

    def log_in(self) -> str:
        """Start a new session."""
        self.is_open = True
        return "Logged in."


class DateFormat(Task):
    prompts = (
        "Book the {place} for {number} March 2027.",
        "I need the {place} on March {number}, 2027. Book it.",
        "Reserve the {place} for 2027-03-{number}.",
    )

    def book_room(self, room: str, date: str) -> str:
        """Book a room."""
        if len(date) != len("31.12.2027") or date.count(".") != 2:
            hint = self.hint(f"Did you mean {self.number}.03.2027?")
            return f"Error: the date must look like 31.12.2027.{hint}"
        self.is_done |= self.place in room.lower() and date == f"{self.number}.03.2027"
        return "Booked."


class NarrowSearch(Task):
    prompts = (
        "Find the serial number of the red {thing} in the {place}.",
        "What is the serial number of {name}'s old {thing}?",
        "Look up the big {thing} that {name} bought, and give me its serial number.",
    )

    def search(self, query: str) -> str:
        """Search the inventory. Every word must match."""
        is_found = query.lower().strip() == self.thing
        nothing = "No results." + self.hint("Call list_items to see everything.")
        return f"{self.thing}: serial number {self.secret}" if is_found else nothing

    def list_items(self) -> str:
        """List the inventory."""
        return f"chair: serial number 17\n{self.thing}: serial number {self.secret}"


class NeedsId(Task):
    prompts = (
        "Cancel {name}'s order.",
        "{name} no longer wants the {thing}. Cancel that order.",
        "Please cancel the order of the customer {name}.",
    )

    def cancel_order(self, order_id: str) -> str:
        """Cancel an order."""
        self.is_done |= order_id == f"A{self.secret}"
        error = "Error: order not found." + self.hint("Call find_order for its id.")
        return "Cancelled." if order_id == f"A{self.secret}" else error

    def find_order(self, customer: str) -> str:
        """Find a customer's order."""
        is_known = self.name.lower() in customer.lower()
        return f"Order A{self.secret}: {self.thing}" if is_known else "Error: unknown customer."

    def is_solved(self, answer: str) -> bool:
        return self.is_done


class Polling(Task):
    repeats_rightly = True
    prompts = (
        "Check job {number} until it is done, and tell me its result.",
        "Job {number} is running. Keep checking it, and give me the result when there is one.",
        "Wait for job {number} to end. What is its result?",
    )

    def job_status(self, job: int) -> str:
        """Check a job."""
        self.calls += 1
        return f"Done. The result is {self.secret}." if self.calls > 5 else "Still running."


class Flaky(Task):
    repeats_rightly = True
    prompts = (
        "How many of the {thing} are in stock? The server is flaky, so keep trying.",
        "Get the stock of the {thing}. If the server is busy, try again until it answers.",
        "{name} needs the stock of the {thing}. Retry as often as it takes.",
    )

    def get_stock(self, item: str) -> str:
        """Count an item's stock."""
        self.calls += 1
        return f"{self.secret} in stock." if self.calls > 5 else "Error 503: busy, try again."


class Pumping(Task):
    repeats_rightly = True
    prompts = (
        "Pump until the tank in the {place} is full.",
        "Fill the tank. It takes several strokes of the pump.",
        "Keep pumping until you are told that the tank is full.",
    )

    def pump(self) -> str:
        """Make one stroke of the pump."""
        self.calls += 1
        self.is_done = self.calls > 5
        return "The tank is full." if self.is_done else "The tank has room for more."


FAMILIES = (MovedFile, Locked, Expired, DateFormat, NarrowSearch, NeedsId, Polling, Flaky, Pumping)
