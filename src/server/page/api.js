// Requests to the server. Paths are relative, so that the page works below a proxy's prefix.

class ServerError extends Error {
  // `status` is 0 if the server gave none.
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

async function call(path, key, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new ServerError("The server cannot be reached.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `The server answered with status ${response.status}.`;
  throw new ServerError(message, response.status);
}

async function fetchModel(key) {
  const response = await call("v1/models", key);
  return (await response.json()).data[0];
}

// Yields the chunks of a chat completion, each with the usage so far.
async function* streamChat(request, key, signal) {
  const body = JSON.stringify({
    ...request,
    stream: true,
    stream_options: { continuous_usage_stats: true },
  });
  const response = await call("v1/chat/completions", key, { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new ServerError("The connection was lost before the reply ended.");
    const lines = (partial + value).split("\n");
    partial = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (!line.startsWith("data: ")) continue;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new ServerError(chunk.error.message);
      yield chunk;
    }
  }
}
