"""What the prompts are about. Model-written. A change here raises the task's version."""

import itertools


def _words(text: str) -> list[str]:
    return text.split()


def _names(text: str) -> list[list[str]]:
    """Each name, with its other spellings."""
    return [" ".join(name.split()).split("/") for name in text.split(",")]


NOUNS = _words(
    """
    river garden window candle market winter silver forest bridge letter morning teacher basket
    island engine pocket harbor doctor orange ticket castle pencil summer farmer mirror rabbit
    valley button kitchen blanket station planet monkey butter jacket hammer pillow dragon flower
    guitar ladder magnet napkin oyster parrot rocket saddle tunnel walnut anchor barrel carpet
    dolphin feather glacier helmet lantern meadow
    """
)
VERBS = _words("finds carries paints follows watches repairs hides borrows draws lifts")
ENDINGS = _words(
    """
    ump ox ude ief oom ank isk oft ulp arp awn eek elt ift ilt inch oak oast oil omb oop orn ound
    ount ouse owl ub udge uff ulk unch urn usk ymn amp ane arch eam eeze edge ench erb idge ilk
    int oach oot ush
    """
)
PATTERNS = list(itertools.product((5, 6), "BCDFGMPST", "DEKNRT"))
"""A word's length, first letter and last letter."""
SYNONYMS = _words(
    """
    wet narrow borrow heavy yellow hungry bitter quiet rough sharp steep thirsty hollow sticky shy
    brave lazy rusty smooth damp polite clumsy salty tidy whisper sneeze climb lend pour fold sweep
    shiver gallop knit melt yawn blink stir dig wander fence cellar puddle harvest cliff shadow
    wallet cradle
    """
)
FEATURES = _words("rivers lakes towns mountains")
COUNTRIES = _words(
    """
    Albania Bolivia Bulgaria Cameroon Ecuador Ethiopia Georgia Guatemala Iceland Kenya Laos
    Madagascar Mongolia Morocco Nepal Peru Romania Slovakia Slovenia Tanzania
    """
)

ELEMENTS = _names(
    """
    hydrogen, helium, lithium, beryllium, boron, carbon, nitrogen, oxygen, fluorine, neon, sodium,
    magnesium, aluminium/aluminum, silicon, phosphorus, sulfur/sulphur, chlorine, argon, potassium,
    calcium, scandium, titanium, vanadium, chromium, manganese, iron, cobalt, nickel, copper, zinc,
    gallium, germanium, arsenic, selenium, bromine, krypton, rubidium, strontium, yttrium,
    zirconium, niobium, molybdenum, technetium, ruthenium, rhodium, palladium, silver, cadmium,
    indium, tin, antimony, tellurium, iodine, xenon, caesium/cesium, barium, lanthanum, cerium,
    praseodymium, neodymium, promethium, samarium, europium, gadolinium, terbium, dysprosium,
    holmium, erbium, thulium, ytterbium, lutetium, hafnium, tantalum, tungsten, rhenium, osmium,
    iridium, platinum, gold, mercury, thallium, lead, bismuth, polonium, astatine, radon, francium,
    radium, actinium, thorium, protactinium, uranium, neptunium, plutonium, americium, curium,
    berkelium, californium, einsteinium, fermium, mendelevium, nobelium, lawrencium, rutherfordium,
    dubnium, seaborgium, bohrium, hassium, meitnerium, darmstadtium, roentgenium, copernicium,
    nihonium, flerovium, moscovium, livermorium, tennessine, oganesson
    """
)
STATES = _names(
    """
    Alabama, Alaska, Arizona, Arkansas, California, Colorado, Connecticut, Delaware, Florida,
    Georgia, Hawaii, Idaho, Illinois, Indiana, Iowa, Kansas, Kentucky, Louisiana, Maine, Maryland,
    Massachusetts, Michigan, Minnesota, Mississippi, Missouri, Montana, Nebraska, Nevada,
    New Hampshire, New Jersey, New Mexico, New York, North Carolina, North Dakota, Ohio, Oklahoma,
    Oregon, Pennsylvania, Rhode Island, South Carolina, South Dakota, Tennessee, Texas, Utah,
    Vermont, Virginia, Washington, West Virginia, Wisconsin, Wyoming
    """
)
# Only the initials for which no name is disputed, or sorts under two letters.
SOME_COUNTRIES = _names(
    """
    Fiji, Finland, France, Haiti, Honduras, Hungary, Jamaica, Japan, Jordan, Oman, Qatar, Yemen,
    Zambia, Zimbabwe
    """
)
CLOSED_SETS = {"chemical elements": ELEMENTS, "US states": STATES, "countries": SOME_COUNTRIES}
INITIALS = sorted({(kind, n[0][0].upper()) for kind, names in CLOSED_SETS.items() for n in names})

MORSE = dict(
    zip(
        "abcdefghijklmnopqrstuvwxyz",
        _words(
            """
            .- -... -.-. -.. . ..-. --. .... .. .--- -.- .-.. -- -. --- .--. --.- .-. ... - ..- ...-
            .-- -..- -.-- --..
            """
        ),
        strict=True,
    )
)
