// A turn is a question and its reply, as plain data. A TurnView shows one.

function newTurn(question) {
  return {
    question,
    reasoning: "",
    content: "",
    usage: null,
    first: null, // when the first tokens came, and how many
    seconds: 0, // from sending to the last chunk
    ending: null, // a finish reason, "stopped" or "failed"
  };
}

function addChunk(turn, { choices: [choice], usage }, seconds) {
  turn.reasoning += choice.delta.reasoning_content ?? "";
  turn.content += choice.delta.content ?? "";
  turn.ending = choice.finish_reason;
  turn.usage = usage;
  turn.seconds = seconds;
  if (usage.completion_tokens > 0) turn.first ??= { seconds, tokens: usage.completion_tokens };
}

// Counts from the first token. A very short reply arrives in one burst, so it counts from sending.
function speedOf({ usage, first, seconds }) {
  const span = seconds - first.seconds;
  if (span < 0.1) return usage.completion_tokens / seconds;
  return (usage.completion_tokens - first.tokens) / span;
}

function formatted(number, decimals = 0) {
  const digits = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  return number.toLocaleString("en", digits);
}

// Pairs of a value and its words.
function figuresOf(turn) {
  if (!turn.first) return [];
  const { prompt_tokens, prompt_tokens_details, completion_tokens_details: details } = turn.usage;
  const accepted = details.accepted_prediction_tokens;
  const drafted = accepted + details.rejected_prediction_tokens;
  const share = (part, whole) => `${formatted(part)} of ${formatted(whole)}`;
  const speed = speedOf(turn);
  const figures = [
    [formatted(speed, speed < 100 ? 1 : 0), "tok/s"],
    [formatted(turn.usage.completion_tokens), "tokens"],
    [`${formatted(turn.first.seconds, turn.first.seconds < 10 ? 2 : 0)} s`, "to start"],
    [share(prompt_tokens_details.cached_tokens, prompt_tokens), "cached"],
  ];
  if (drafted > 0) figures.push([share(accepted, drafted), "drafts accepted"]);
  return figures;
}

function noteOf({ ending, first, usage, seconds }) {
  if (ending === "length") return "The reply reached its token limit.";
  if (ending === "stopped") return "Stopped.";
  if (ending === "failed") return "The reply broke off here.";
  if (first) return "";
  if (!usage) return "Sending…";
  const waited = seconds < 1 ? "" : ` (${formatted(seconds)} s)`;
  return `Waiting for the model to read ${formatted(usage.prompt_tokens)} tokens${waited}…`;
}

class TurnView {
  constructor(turn) {
    this.turn = turn;
    this.node = document.getElementById("turn").content.firstElementChild.cloneNode(true);
    this.part(".question").textContent = turn.question;
    this.reasoning = this.part(".reasoning p").appendChild(new Text());
    this.part("summary").onclick = () => (this.foldedByHand = true);
    this.update();
  }

  part(selector) {
    return this.node.querySelector(selector);
  }

  update() {
    const { turn } = this;
    const fold = this.part(".reasoning");
    fold.hidden = !turn.reasoning;
    if (!this.foldedByHand) fold.open = !turn.content;
    this.reasoning.appendData(turn.reasoning.slice(this.reasoning.length));
    renderMarkdown(turn.content, this.part(".answer"));
    this.part(".note").textContent = noteOf(turn);
    this.part(".figures").replaceChildren(
      ...figuresOf(turn).map(([value, words]) => element("li", element("b", value), ` ${words}`)),
    );
    this.node.setAttribute("aria-busy", !turn.ending);
  }
}
