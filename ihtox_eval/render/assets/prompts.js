// The list of prompts. Its rows are [name, topic, cells], and a cell is [label, tags] or null.
// Only the packed texts go in as HTML: they were escaped when the page was written.

const PAGE = 25;
const FILTERS = {
  stuck: "A reply ends inside a loop",
  mended: "Not usable on the left, and usable on the right",
  spoiled: "Usable on the left, and not on the right",
  better: "A better score than on the left",
  worse: "A worse score than on the left",
  "repair tried": "The guard or a retry acted on a reply",
  "fails a check": "A reply ends well, but fails a check of its prompt",
  "cut off": "A reply was cut short outside any loop",
  derailed: "A reply ends in garbage, or goes on past its end",
  empty: "A reply has no answer",
  "request failed": "An error came in place of a reply",
};
const ESCAPES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&#34;": '"', "&#39;": "'" };

const byId = (id) => document.getElementById(id);
const [listChoice, sideChoice, searchBox] = ["list", "side", "search"].map(byId);
const lists = [...document.querySelectorAll(".packed")].map((holder) => ({
  ...JSON.parse(holder.firstElementChild.textContent),
  packed: [...holder.children].slice(1),
  unpacked: [],
}));
let list, filter, matches, found, shown;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), className && { className });
  made.append(...children);
  return made;
}

async function unpack(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

function block(from, number) {
  return (from.unpacked[number] ??= unpack(from.packed[number].textContent));
}

async function searchable(from) {
  const blocks = await Promise.all(from.packed.map((_, number) => block(from, number)));
  return blocks.flat().map((html) => html.replace(/<[^>]*>/g, "").replace(/&[#\w]+;/g, (e) => ESCAPES[e]));
}

async function search() {
  const [from, typed] = [list, searchBox.value];
  const query = typed.trim();
  // A space also finds a line break or a no-break space.
  const pattern = new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+"), "i");
  if (query) byId("status").textContent = "Searching…";
  const texts = query ? await (from.texts ??= searchable(from)) : [];
  if (from !== list || typed !== searchBox.value) return; // a later search has begun
  matches = [...from.rows.keys()].filter((n) => pattern.test(from.rows[n][0]) || pattern.test(texts[n]));
  refresh();
}

const isChosen = (side) => side === 0 || !sideChoice.value || side === Number(sideChoice.value);

function has(number, tag) {
  return !tag || list.rows[number][2].some((cell, side) => isChosen(side) && cell?.[1].includes(tag));
}

function filterButton(tag) {
  const count = matches.filter((number) => has(number, tag)).length;
  const button = element("button", "", `${tag || "all"} `, element("b", "", count.toLocaleString("en")));
  Object.assign(button, { title: FILTERS[tag] ?? "", value: tag });
  button.setAttribute("aria-pressed", tag === filter);
  button.addEventListener("click", () => {
    filter = tag;
    refresh();
    byId("filters").querySelector("[aria-pressed=true]").focus();
  });
  return button;
}

function refresh() {
  const offered = Object.keys(FILTERS).filter((tag) => list.tags.has(tag));
  byId("filters").replaceChildren(...["", ...offered].map(filterButton));
  found = matches.filter((number) => has(number, filter));
  shown = 0;
  byId("rows").replaceChildren();
  showMore();
}

function showMore() {
  byId("rows").append(...found.slice(shown, shown + PAGE).map(row));
  shown = Math.min(shown + PAGE, found.length);
  byId("more").hidden = shown === found.length;
  const [some, all, held, total] = [shown, found.length, list.rows.length, list.total].map((n) =>
    n.toLocaleString("en"),
  );
  const bound = ` This page holds ${held} of the ${total} prompts: those that changed, then the worst.`;
  byId("status").textContent =
    (found.length ? `Showing ${some} of ${all}.` : "No prompt matches.") + (held === total ? "" : bound);
}

function outcome(cell, side) {
  const made = element("span", "outcome", cell?.[0] ?? "not run");
  made.dataset.tags = cell?.[1].join(" ") ?? "";
  if (list.sides.length > 1) made.prepend(element("small", "", list.sides[side]), " ");
  made.style.width = `${list.widths[side]}ch`;
  return made;
}

function row(number) {
  const [from, [name, topic, cells]] = [list, list.rows[number]];
  const outcomes = element("span", "outcomes", ...cells.map(outcome).filter((_, side) => isChosen(side)));
  const heading = element("summary", "", element("span", "name", name), element("bdi", "topic", topic), outcomes);
  const made = element("details", "prompt", heading);
  made.addEventListener("toggle", () => fill(made, from, number), { once: true });
  return made;
}

async function fill(holder, from, number) {
  const body = element("div", "opened");
  body.innerHTML = (await block(from, Math.floor(number / from.block)))[number % from.block];
  for (const side of body.querySelectorAll(".side")) {
    if (!isChosen(Number(side.dataset.side))) side.remove();
  }
  holder.append(body);
  for (const box of body.querySelectorAll(".text")) {
    const mark = box.querySelector(".event") ?? box.querySelector("mark");
    if (mark) box.scrollTop = mark.offsetTop - box.clientHeight / 2;
  }
}

function chooseList() {
  list = lists[listChoice.selectedIndex];
  list.tags ??= new Set(list.rows.flatMap(([, , cells]) => cells.flatMap((cell) => cell?.[1] ?? [])));
  const longest = (side) => list.rows.reduce((most, r) => Math.max(most, (r[2][side]?.[0] ?? "not run").length), 0);
  list.widths ??= list.sides.map((name, side) => 3 + longest(side) + (list.sides.length > 1) * name.length);
  const others = list.sides.map((name, side) => new Option(name, side)).slice(1);
  sideChoice.replaceChildren(new Option("All", ""), ...others);
  sideChoice.parentElement.hidden = others.length < 2;
  [filter, matches] = ["", []];
  return search();
}

listChoice.addEventListener("change", chooseList);
sideChoice.addEventListener("change", refresh);
searchBox.addEventListener("focus", () => (list.texts ??= searchable(list)));
searchBox.addEventListener("input", search);
byId("more").addEventListener("click", showMore);
byId("open").addEventListener("click", () => {
  const rows = [...byId("rows").children];
  const open = rows.some((each) => !each.open);
  for (const each of rows) each.open = open;
});
chooseList();
