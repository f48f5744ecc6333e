"""Does a language model loop, why, and what does a fix cost?"""

# Every Python program in the environment imports this file through the .pth hook: keep it light.
from ihtox_eval._aliases import install_aliases
from ihtox_eval._registration import register

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ihtox_eval.descaling.applying import descaled

__all__ = ["descaled", "register"]

install_aliases()


def __getattr__(name: str) -> object:
    if name == "descaled":
        from ihtox_eval.descaling.applying import descaled

        return descaled
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
