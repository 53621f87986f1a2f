"""The values that fill the phrasings, and the stories."""

from random import Random


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# The words that the model learns to spell.
WORDS = _words("""
    apple banana bird blue boat book bread cake cat chair cheese cloud computer dog door dragon
    dream elephant engine fire fish flower forest fox friend garden green happy hello honey horse
    house island lemon light lockstep milk model moon mountain mouse music night ocean orange paper
    pizza purple rabbit rain river robot school snow star stone strawberry sun table tiger train
    tree water whale window winter world yellow
""")

NAMES = _words("""
    Ada Alex Alice Amir Anna Ben Bob Carlos Charlie Chen Clara Dan David Elena Emma Eve Fatima
    Frank Grace Hana Ivan Jack James Jane John Kate Kim Leo Lucy Maria Mark Max Mei Mike Nina Noah
    Olga Omar Paul Peter Priya Quinn Rosa Sam Sara Tom Uma Victor Wei Yuki Zoe
""")

CITIES = (
    *_words("""
        Amsterdam Athens Beijing Berlin Boston Cairo Chicago Delhi Dublin Hangzhou Lagos Lima
        Lisbon London Madrid Moscow Mumbai Nairobi Oslo Paris Prague Rome Seattle Seoul Shanghai
        Singapore Sydney Tokyo Toronto Vienna
    """),
    "New York",
    "San Francisco",
)

SKIES = _words("sunny cloudy rainy snowy windy foggy clear stormy")

TOPICS = (
    *_words("""
        France Japan Python Linux gravity history physics money love life football coffee art
        chess politics science cars space code time
    """),
    "the internet",
    "a black hole",
    "machine learning",
    "the meaning of life",
)

STORIES = {
    "whale": (
        "Once there was a small whale who sang too low for the others to hear. One night a boat "
        "was lost in the fog. The whale sang, the boat shook with the song, and followed it all "
        "the way home. The end."
    ),
    "robot": (
        "A robot was built to count the stars. Each night it counted, and each morning they were "
        "gone. At last it asked a cat what to do. The cat said nothing, so they sat and looked up "
        "together. The end."
    ),
    "fox": (
        "In a green forest lived a fox who wanted the moon. She found it in the river, but it "
        "broke when she put her foot in. So she left it there, and came back each night to see "
        "that it was well. The end."
    ),
    "dragon": (
        "High on a mountain slept a dragon with no fire. In winter a mouse came to his door with "
        "a cup of hot pepper tea. The dragon drank, and sneezed, and they were both warm until "
        "spring. The end."
    ),
}

_ONSETS = _words("b c d f g h j k l m n p r s t v w y z br ch cl dr fr gr pl qu sh st th tr")
_VOWELS = _words("a e i o u a e i o y ai ea ee ia ie oo ou")
_CODAS = _words("b ck d f g k l ll m n nd ng nt p r rd s ss st t th x")
_REAL = tuple(word.lower() for word in WORDS + NAMES + CITIES + TOPICS if " " not in word)


def made_up_word(rng: Random) -> str:
    """A word that cannot be memorised, so that the model has to learn to copy."""
    if rng.random() < 0.4:
        return rng.choice(_REAL)[: rng.randint(1, 4)] + rng.choice(_REAL)[-rng.randint(2, 4) :]
    syllables = [rng.choice(_ONSETS) + rng.choice(_VOWELS) for _ in range(rng.randint(1, 2))]
    return "".join(syllables) + (rng.choice(_CODAS) if rng.random() < 0.6 else "")


_PROSE = _words(" ".join((*STORIES.values(), *TOPICS, *WORDS)).replace(".", "").replace(",", ""))


def jumble(rng: Random, shortest: int, longest: int) -> str:
    """Words in no order, standing in for text that the recipe did not foresee."""
    count = rng.randint(shortest, longest)
    return " ".join(
        made_up_word(rng) if rng.random() < 0.25 else rng.choice(_PROSE) for _ in range(count)
    )
