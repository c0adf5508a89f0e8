// Whatever comes from the server or the user is set as textContent, never as markup.

const POLL_MILLISECONDS = 1000;
// Workers report four times a second, so rates over a single poll would jump about.
const POLLS_IN_A_RATE = 4;

const element = (id) => document.getElementById(id);
const count = (number) => Math.round(number).toLocaleString("en");
const percent = (share) => `${Math.round(100 * share)}%`;
const stageColor = (stage) => `hsl(${(212 + 137.5 * stage) % 360} 52% 40%)`;

// It throws the server's own message, and asks for a key if one is wanted.
async function call(path, options) {
  const key = element("key").value.trim();
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers });
  if (response.status === 401) element("key-label").hidden = false;
  if (response.ok) return response;
  throw new Error((await response.json()).error.message, { cause: response.status });
}

function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  const unit = ["B", "KiB", "MiB", "GiB", "TiB"][power];
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${unit}`;
}

function layerRange({ first_layer: first, layers }) {
  return layers === 1 ? `layer ${first}` : `layers ${first}–${first + layers - 1}`;
}

function shareOf(worker) {
  const parts = [];
  if (worker.layers) parts.push(layerRange(worker));
  if (worker.experts) parts.push(`${count(worker.experts)} experts`);
  if (worker.draining) parts.push("draining");
  if (parts.length) return `Stage ${worker.stage}: ${parts.join(", ")}`;
  return worker.spare ? "Spare" : "Holds nothing";
}

function drawStage(owner) {
  const block = document.createElement("div");
  block.textContent = block.title = layerRange(owner);
  block.style.flex = owner.layers;
  block.style.setProperty("--stage", stageColor(owner.stage));
  return block;
}

// `rate` gives the growth of one of its counters in a second.
function drawWorker(worker, rate) {
  const card = element("worker").content.firstElementChild.cloneNode(true);
  const part = (name) => card.querySelector(`.${name}`);
  const busy = Math.min(rate("busy_seconds"), 1);
  const planned = worker.weight_bytes + worker.cache_bytes + worker.scratch_bytes;
  const threads = `${worker.threads} thread${worker.threads === 1 ? "" : "s"}`;
  card.style.setProperty("--stage", planned ? stageColor(worker.stage) : "gray");
  part("name").textContent = worker.name;
  part("device").textContent = `${worker.device}, ${worker.gpu || threads}, on ${worker.host}`;
  part("share").textContent = shareOf(worker);
  part("busy").textContent = percent(busy);
  part("busy-bar").value = busy;
  part("memory").textContent = `${size(planned)} of ${size(worker.memory_bytes)}`;
  part("memory-bar").value = planned / Math.max(worker.memory_bytes, 1);
  if (worker.link) part("link").textContent = `Sends ${size(rate("sent_bytes"))}/s by ${worker.link}`;
  return card;
}

function drawState(state, detail) {
  element("state").textContent = state;
  element("state").classList.toggle("serving", state === "serving");
  element("detail").textContent = detail;
}

function draw(now, before) {
  const seconds = (now.time - before.time) / 1000;
  const growth = (later, earlier) => (later > earlier ? (later - earlier) / seconds : 0);
  const { load, workers } = now;
  drawState(now.state.replace("STATE_", "").toLowerCase(), now.detail);
  element("running").textContent = count(load.running_requests);
  element("queued").textContent = count(load.queued_requests);
  element("rate").textContent = count(growth(load.computed_tokens, before.load.computed_tokens));
  element("cache").textContent = percent(load.kv_tokens_used / Math.max(load.kv_tokens, 1));
  element("hits").textContent = count(load.cached_tokens);
  element("context").textContent = count(now.context_tokens);
  element("layers").replaceChildren(...workers.filter((worker) => worker.layers).map(drawStage));
  const cards = workers.map((worker) => {
    const earlier = before.workers.find(({ address }) => address === worker.address) ?? worker;
    return drawWorker(worker, (counter) => growth(worker[counter], earlier[counter]));
  });
  element("workers").replaceChildren(...cards);
}

async function watch() {
  const get = async (path) => (await call(path, { signal: AbortSignal.timeout(10000) })).json();
  let polls = [];
  for (;;) {
    try {
      if (!polls.length) element("model").textContent = (await get("v1/models")).data[0].id;
      const now = { ...(await get("status")), time: performance.now() };
      polls = [...polls.filter(({ epoch }) => epoch === now.epoch).slice(-POLLS_IN_A_RATE), now];
      draw(now, polls[0]);
    } catch (error) {
      polls = [];
      drawState(error.cause === 401 ? "locked" : "unreachable", error.message);
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  }
}

async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("the reply was cut off");
    const events = (rest + value).split("\n\n");
    rest = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}

// Shows the reply as it comes, and returns a line about it.
async function ask(signal) {
  const raw = element("raw").checked;
  const prompt = element("prompt").value;
  const start = performance.now();
  const body = JSON.stringify({
    ...(raw ? { prompt } : { messages: [{ role: "user", content: prompt }] }),
    max_tokens: element("limit").valueAsNumber,
    stream: true,
    stream_options: { include_usage: true },
  });
  const path = raw ? "v1/completions" : "v1/chat/completions";
  let tokens = 0;
  let ending = "";
  for await (const chunk of chunksOf(await call(path, { method: "POST", body, signal }))) {
    const [choice] = chunk.choices;
    element("reasoning").append(choice?.delta?.reasoning_content ?? "");
    element("reply").append(choice?.delta?.content ?? choice?.text ?? "");
    if (choice?.finish_reason === "length") ending = ", cut at the limit";
    tokens = chunk.usage?.completion_tokens ?? tokens;
  }
  return `${count(tokens)} tokens in ${((performance.now() - start) / 1000).toFixed(1)} s${ending}`;
}

element("try").onsubmit = async (event) => {
  event.preventDefault();
  const asking = new AbortController();
  const outcome = element("outcome");
  const setBusy = (busy) => {
    element("send").disabled = busy;
    element("stop").disabled = !busy;
  };
  for (const id of ["reasoning", "reply", "outcome"]) element(id).replaceChildren();
  outcome.className = "";
  element("stop").onclick = () => asking.abort();
  setBusy(true);
  try {
    outcome.textContent = await ask(asking.signal);
  } catch (error) {
    outcome.textContent = asking.signal.aborted ? "Stopped" : error.message;
    outcome.className = asking.signal.aborted ? "" : "problem";
  }
  setBusy(false);
};

watch();
