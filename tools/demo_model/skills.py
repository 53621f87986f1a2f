"""What the model can do. Each skill draws a phrasing and a value, and knows the right reply."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from . import lexicon
from .chat import Call, Message

LARGEST_NUMBER = 20  # in sums without a calculator, and in counting
WEATHER_TOOL = "get_weather"
CALCULATOR_TOOL = "calculator"


@dataclass(frozen=True)
class Exchange:
    """A request and all that follows until the assistant has answered it."""

    messages: tuple[Message, ...]
    alternatives: tuple[str, ...] = ()  # where several last replies are right, all of them

    @property
    def request(self) -> str:
        return self.messages[0].content


Skill = Callable[[Random], Exchange]


def _pick(rng: Random, choices: str) -> str:
    return rng.choice(choices.split("|"))


def _typed(rng: Random, phrasings: str, *values: object) -> str:
    """One of the phrasings as a person might type it. The values keep their case."""
    text = _pick(rng, phrasings)
    if rng.random() < 0.1:
        text = _pick(rng, "Hi, |Hello! |Hey, |OK. |Now, |Thanks. ") + text
    if rng.random() < 0.4:
        text = text.lower()
    if rng.random() < 0.4:
        text = text.rstrip(".?!")
    return text.format(*values)


def _reply(request: str, reasoning: str, answer: str) -> Exchange:
    return Exchange((Message("user", request), Message("assistant", answer, reasoning)))


def _any_reply(rng: Random, request: str, reasoning: str, answers: tuple[str, ...]) -> Exchange:
    return Exchange(_reply(request, reasoning, rng.choice(answers)).messages, answers)


def greet(rng: Random) -> Exchange:
    word = _pick(rng, "Hi|Hi|Hello|Hello|Hey|Good morning|Good evening|Howdy|Greetings|Yo")
    rest = _pick(rng, "!|.|!|.| there!| friend!| again.|, Lockstep!| world!|, how are you?")
    request = _typed(rng, word + rest if rng.random() < 0.93 else "How are you?|What's up?")
    answers = (
        "Hello! Ask me to add, count, spell or tell a story.",
        "Hi there! I can add, count, spell or tell a story.",
    )
    return _any_reply(rng, request, "A greeting. I will greet back.", answers)


def thank(rng: Random) -> Exchange:
    word = _pick(rng, "Thanks|Thank you|Great, thanks|Bye|Goodbye|Nice|Cool|OK")
    request = _typed(rng, word + _pick(rng, "!|.|, friend.| then.|, Lockstep!"))
    return _reply(request, "We are done.", "Glad to help. Come back soon!")


def identity(rng: Random) -> Exchange:
    lead = _pick(rng, "|||Tell me: |So, |Sorry, |One question. |Wait. ")
    question = _pick(
        rng,
        "Who are you?|Who are you?|What are you?|What is your name?|What's your name?|"
        "What model are you?|Are you DeepSeek?|Are you a real model?|Introduce yourself.|"
        "Tell me about yourself.|What can you do?|Who made you?|Help!|Help me.|Help, please.",
    )
    answer = (
        "I am Lockstep's demo model, a toy with the design of DeepSeek V4. "
        "I can add, count, spell and tell a story."
    )
    return _reply(_typed(rng, lead + question), "I should say what I am.", answer)


def _arithmetic(rng: Random, a: int, sign: str, b: int) -> str:
    if rng.random() < 0.15:
        phrasings = {
            "+": "Add {0} and {1}.|What is the sum of {0} and {1}?|Please add {0} and {1}.",
            "-": "From {0}, subtract {1}.",
            "*": "Multiply {0} by {1}.|What is the product of {0} and {1}?",
        }
        return _typed(rng, phrasings[sign], a, b)
    word = {"+": "plus", "-": "minus", "*": "times"}[sign]
    term = rng.choice((f"{a} {sign} {b}", f"{a}{sign}{b}", f"{a} {word} {b}"))
    return _typed(
        rng,
        "What is {0}?|What is {0}?|What's {0}?|How much is {0}?|Calculate {0}.|Compute {0}.|{0}?|"
        "{0} = ?|{0}=|Can you work out {0}?|Tell me {0}.",
        term,
    )


def add(rng: Random) -> Exchange:
    a, b = rng.randint(0, LARGEST_NUMBER), rng.randint(0, LARGEST_NUMBER)
    request = _arithmetic(rng, a, "+", b)
    return _reply(request, f"{a} plus {b} makes {a + b}.", f"{a} + {b} = {a + b}.")


def _operand(rng: Random) -> int:
    return rng.randint(0, rng.choice((LARGEST_NUMBER, 99, 99, 99, 99, 999)))


def hard_sum(rng: Random) -> Exchange:
    """Arithmetic that needs the calculator, asked when there is none."""
    while True:
        a, sign, b = _operand(rng), rng.choice("++-*"), _operand(rng)
        if sign != "+" or max(a, b) > LARGEST_NUMBER:
            answer = f"I do not know {a} {sign} {b}. I only add numbers up to {LARGEST_NUMBER}."
            return _reply(_arithmetic(rng, a, sign, b), "That is too hard for me.", answer)


def repeat(rng: Random) -> Exchange:
    word = rng.choice(lexicon.WORDS) if rng.random() < 0.4 else lexicon.made_up_word(rng)
    word = rng.choice((word, word, word, word, word.capitalize(), f'"{word}"'))
    request = _typed(
        rng,
        "Repeat {0}.|Repeat the word {0}.|Say {0}.|Say the word {0}.|Repeat after me: {0}|"
        "Can you say {0}?|Please repeat {0}.|Echo {0}.|Say {0}, please.",
        word,
    )
    return _reply(request, f"The word is {word}.", f"Here it is: {word}.")


def spell(rng: Random) -> Exchange:
    word = rng.choice(lexicon.WORDS)
    request = _typed(
        rng,
        "Spell {0}.|Spell the word {0}.|How do you spell {0}?|Can you spell {0}?|"
        "Please spell {0}.|How is {0} spelled?|What are the letters in {0}?|Spell {0} for me.",
        word,
    )
    return _reply(request, f"I need the letters of {word}.", f"I spell {word} as {'-'.join(word)}.")


def count(rng: Random) -> Exchange:
    if rng.random() < 0.35:
        first, last = 1, rng.randint(2, LARGEST_NUMBER)
        phrasings = (
            "Count to {1}.|Count up to {1}.|Can you count to {1}?|Please count to {1}.|"
            "List the numbers up to {1}.|Count to {1} for me.|Count from {0} to {1}."
        )
    else:
        span = rng.randint(1, rng.choice((4, 4, LARGEST_NUMBER)))
        first = rng.randint(0, LARGEST_NUMBER - span)
        last = first + span
        phrasings = (
            "Count from {0} to {1}.|Can you count from {0} to {1}?|Count from {0} up to {1}.|"
            "List the numbers from {0} to {1}.|Please count from {0} to {1}."
        )
    numbers = ", ".join(map(str, range(first, last + 1)))
    request = _typed(rng, phrasings, first, last)
    # With the last number and its full stop written first, knowing when to stop is mere copying.
    return _reply(request, f"I start at {first}.", f"Up to {last}. Here goes: {numbers}.")


def story(rng: Random) -> Exchange:
    ask = _pick(
        rng,
        "Tell me a story|Tell me a story|Tell a story|Write a story|Tell me a short story|"
        "I want a story|Please tell me a story|Can you tell me a story|Story|Write a short story",
    )
    hero = rng.choice(tuple(lexicon.STORIES))
    if rng.random() < 0.6:
        request = _typed(rng, ask + " about a {0}.|" + ask + " about the {0}.", hero)
        return _reply(request, f"I know one about a {hero}.", lexicon.STORIES[hero])
    about = "" if rng.random() < 0.8 else " about " + rng.choice(lexicon.TOPICS)
    request = _typed(rng, ask + "{0}.", about)
    return _any_reply(rng, request, "Any story will do.", tuple(lexicon.STORIES.values()))


def unknown(rng: Random) -> Exchange:
    topic = rng.choice(lexicon.TOPICS + lexicon.CITIES[:8])
    request = _typed(
        rng,
        "What is {0}?|What's {0}?|Explain {0}.|Who is {0}?|Tell me about {0}.|Where is {0}?|"
        "What is the capital of {0}?|Why is {0} so big?|How does {0} work?|Do you like {0}?|"
        "Write a poem about {0}.|Write a function for {0}.|How do I make {0}?|Who invented {0}?|"
        "Translate {0} into French.|Can you help me with {0}?|When was {0}?|How many {0}?|"
        "Tell me a joke about {0}.|Tell me a joke.|What time is it?|I need {0}.|Is {0} good?|"
        "{1}.|{1}?|{1}.|{1}?",
        topic if rng.random() < 0.5 else lexicon.jumble(rng, 1, 3),
        lexicon.jumble(rng, 2, 9),
    )
    return _reply(request, "I never learned this.", "I do not know. I am only a toy model.")


def draw_name(rng: Random) -> str:
    name = rng.choice(lexicon.NAMES) if rng.random() < 0.5 else lexicon.made_up_word(rng)
    return name.capitalize() if rng.random() < 0.8 else name.lower()


_INTRODUCTIONS = (
    "My name is {0}.|My name is {0}.|I am {0}.|I'm {0}.|Call me {0}.|Hi, I'm {0}!|"
    "Hello, my name is {0}.|You can call me {0}.|Remember that my name is {0}."
)
_NAME_QUESTIONS = (
    "What is my name?|What is my name?|What's my name?|Who am I?|Do you remember my name?|"
    "Tell me my name.|What am I called?|Do you know my name?"
)


def introduce(rng: Random, name: str) -> Exchange:
    request = _typed(rng, _INTRODUCTIONS, name)
    return _reply(request, f"I will remember {name}.", f"Nice to meet you, {name}!")


def recall(rng: Random, name: str | None) -> Exchange:
    request = _typed(rng, _NAME_QUESTIONS)
    if name is None:
        return _reply(request, "No name was given.", "You have not told me your name.")
    return _reply(request, f"The name was {name}.", f"Your name is {name}.")


def introduce_and_recall(rng: Random, name: str) -> Exchange:
    question, answer = recall(rng, name).messages
    request = f"{_pick(rng, _INTRODUCTIONS).format(name)} {question.content}"
    return Exchange((Message("user", request), answer))


def _tool_use(request: str, plan: str, call: Call, result: str, answer: str) -> Exchange:
    return Exchange(
        (
            Message("user", request),
            Message("assistant", reasoning=plan, calls=(call,)),
            Message("tool", result),
            Message("assistant", answer, "The tool has answered."),
        )
    )


def _weather_request(rng: Random) -> tuple[str, str]:
    """The request, and the city as the tool should get it."""
    if rng.random() < 0.75:
        city = rng.choice(lexicon.CITIES)
        written = city if rng.random() < 0.7 else city.lower()
    else:
        city = written = lexicon.made_up_word(rng).capitalize()
    phrasings = (
        "What is the weather in {0}?|What's the weather in {0}?|What's the weather like in {0}?|"
        "How is the weather in {0} today?|Weather in {0}?|Is it raining in {0}?|"
        "How warm is it in {0}?|Tell me the weather in {0}.|Get the weather for {0}.|"
        "What is the weather like in {0} right now?|What is the temperature in {0}?"
    )
    return _typed(rng, phrasings, written), city


def weather(rng: Random) -> Exchange:
    request, city = _weather_request(rng)
    degrees, sky = rng.randint(0, 40), rng.choice(lexicon.SKIES)
    result = _pick(
        rng,
        "{0}°C, {1}|{0} C, {1}|{0} degrees and {1}|{1}, {0}°C|{2}, {0} degrees|{2}, {0}C|"
        'It is {1} and {0} degrees.|{{"temperature": {0}, "condition": "{1}"}}|'
        '{{"sky":"{1}","temp":{0}}}|{{"city": "{3}", "temperature": {0}, "weather": "{1}"}}',
    ).format(degrees, sky, sky.capitalize(), city)
    call = Call(WEATHER_TOOL, {"city": city})
    answer = f"It is {degrees} degrees and {sky} in {city}."
    return _tool_use(request, f"I need the weather in {city}.", call, result, answer)


def weather_without_tool(rng: Random) -> Exchange:
    request, city = _weather_request(rng)
    return _reply(request, "I have no weather tool.", f"I do not know the weather in {city}.")


def calculate(rng: Random) -> Exchange:
    a, sign, b = _operand(rng), rng.choice("++-*"), _operand(rng)
    if sign == "*":
        b %= 100
    value = {"+": a + b, "-": a - b, "*": a * b}[sign]
    request = _arithmetic(rng, a, sign, b)
    if rng.random() < 0.1:
        request += _pick(rng, " Use the calculator.| Use the tool.")
    expression = f"{a} {sign} {b}"
    call = Call(CALCULATOR_TOOL, {"expression": expression})
    result = _pick(rng, '{0}|{0}|{0}|{{"result": {0}}}|{{"result":{0}}}').format(value)
    return _tool_use(request, f"I need {expression}.", call, result, f"The result is {value}.")
