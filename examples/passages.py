"""The texts that the ranking examples use by default, which were written for them."""

from pathlib import Path

QUERY = "how do bees make honey"
PASSAGES = [
    "The harbour freezes in January, so the ferry runs only from April on.",
    "Bees make honey from nectar, which they dry by fanning it with their wings.",
    "A violin has four strings and is tuned in fifths.",
    "Honey keeps for years in a closed jar.",
    "Wasps build their nests from chewed wood.",
    "A queen bee lays more than a thousand eggs on a summer day.",
    "The recipe calls for two eggs, flour and a pinch of salt.",
    "Most volcanoes lie where two tectonic plates meet.",
]
SAMPLE_SENTENCES = """\
The capital of Portugal is Lisbon, a port on the river Tagus.
Water boils at 100 degrees Celsius at sea level, and earlier on a mountain.
About 8 million people live in Switzerland.
Photosynthesis turns light, water and carbon dioxide into sugar and oxygen.
An adult human has 206 bones.
To reset the router, hold the button on its back for ten seconds.
The train to the airport leaves every twenty minutes and costs $12.
Insulin is a hormone that lowers the level of sugar in the blood.
Shakespeare wrote Hamlet around 1600.
A mortgage is a loan for which a house is the security.
Cats sleep for up to sixteen hours a day.
Bake the bread for 40 minutes, until it sounds hollow.
The moon causes the tides by pulling on the oceans.
A marathon is 42.195 kilometres long.
Symptoms of the flu include fever, a cough and aching muscles.
Python is a programming language that was first released in 1991.
The film is slow, but its last half hour is worth the wait!
Steel is an alloy of iron and carbon.
Why is the sky blue? Air scatters blue light more than red.
The museum is closed on Mondays and on public holidays.
Inflation means that prices rise and money buys less.
Penguins cannot fly, but they swim very well.
The Roman empire in the west ended in the year 476.
Plant tomatoes in full sun, and water them in the morning.
A nurse earns more on night shifts than during the day.
Light travels about 300,000 km in a second.
No.
Thank you very much.
Chess is played on a board of sixty-four squares by two players, each of whom starts with a king, \
a queen, two rooks, two bishops, two knights and eight pawns.
The Amazon carries more water than any other river, and it flows from the Andes through the \
rain forest of Peru and Brazil into the Atlantic Ocean.
Definition of irony: saying the opposite of what one means.
Cows make milk from grass, which they digest in four stomachs.
""".splitlines()


def read_lines(path: Path) -> list[str]:
    """Return the lines of a UTF-8 file that are not blank."""
    lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    if not any(lines):
        raise SystemExit(f"error: {path} has no text")
    return list(filter(None, lines))
