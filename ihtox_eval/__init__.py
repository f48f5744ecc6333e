"""Does a language model loop, why, and what does a fix cost?"""

# Every Python program in the environment imports this file through the .pth hook: keep it light.
from ihtox_eval._registration import register

__all__ = ["register"]
