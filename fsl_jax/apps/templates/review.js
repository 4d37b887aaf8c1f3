// The review page. review.py describes its data. Names reach the page only as text, never as HTML.
"use strict";

const PAGE = 60; // Cards are drawn this many at a time, so any number of photos stays quick.
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const photos = data.photos;
const byPath = new Map(photos.map((photo) => [photo.path, photo]));

let decisions = new Map(); // From a path to its label, and the support's label at that time.
let elsewhere = []; // The decisions on an earlier page of this name, for other photos.
let newClasses = [];
let saved = true;
let remembered = true;
let view = null;
let listed = []; // The photos of the view. A photo stays in its place when its label changes.

const classes = () => [...new Set([...data.classes, ...newClasses])];
const labelOf = (photo) => decisions.get(photo.path)?.label ?? photo.given ?? photo.label;
const count = (n, what) => `${n.toLocaleString("en")} ${what}${n === 1 ? "" : "s"}`;
const percent = (share) => `${Math.round(100 * share)}%`;

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

// Work in progress is kept in the browser.

function recall() {
  try {
    const stored = JSON.parse(localStorage.getItem(data.key));
    if (!stored) return;
    // If the support has labelled a photo since then, that label is the newer one.
    const current = ([path, { was }]) => byPath.has(path) && byPath.get(path).given === was;
    decisions = new Map(stored.decisions.filter(current));
    elsewhere = stored.decisions.filter(([path]) => !byPath.has(path));
    newClasses = [...stored.newClasses, ...[...decisions.values()].map((each) => each.label)];
    saved = stored.saved;
  } catch {
    remembered = false;
  }
}

function remember() {
  try {
    const work = { decisions: [...elsewhere, ...decisions], newClasses: [...new Set(newClasses)], saved };
    localStorage.setItem(data.key, JSON.stringify(work));
  } catch {
    remembered = false;
  }
  drawViews();
}

// Decisions, and the file that holds them.

function decide(photo, label) {
  if (label === null) decisions.delete(photo.path);
  else decisions.set(photo.path, { label, was: photo.given });
  saved = false;
  remember();
  refreshCards();
}

function csvCell(text) {
  const risky = /^([\t\r\n]|\s*[=+\-@])/.test(text); // A spreadsheet would run it as a formula.
  const escaped = risky || data.missing.includes(text); // `classify` would take NA for no label.
  return `"${escaped ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function save() {
  const labels = new Map(data.corrections);
  for (const [path, { label }] of decisions) labels.set(path, label);
  const rows = [...labels].map((cells) => cells.map(csvCell).join(","));
  const text = ["image,label", ...rows, ""].join("\r\n");
  // Excel takes a file for UTF-8 only with a byte-order mark.
  const file = new Blob([/[^\0-\x7f]/.test(text) ? "\ufeff" : "", text], { type: "text/csv" });
  const link = document.createElement("a");
  Object.assign(link, { href: URL.createObjectURL(file), download: "corrections.csv" }).click();
  saved = true;
  remember();
}

function askForClass(photo) {
  $("name").value = "";
  $("naming").onsubmit = (event) => {
    const typed = $("name").value.normalize("NFC").trim().replace(/\s+/g, " ");
    if (!typed) return event.preventDefault();
    // `classify` refuses names that differ only in letter case, unless they are single letters.
    const alike = (name) => typed.length > 1 && name.toLowerCase() === typed.toLowerCase();
    const name = classes().find(alike) ?? typed;
    newClasses.push(name);
    if (photo) return decide(photo, name);
    remember();
    refreshCards();
  };
  $("naming").showModal();
}

// The groups of photos.

function views() {
  const members = new Map(classes().map((name) => [name, []]));
  for (const photo of photos) members.get(labelOf(photo)).push(photo);
  const strangers = photos.filter((photo) => !photo.given && photo.novelty > data.strange);
  const doubt = (photo) => (photo.given ? 2 : photo.probability);
  const fixed = [
    {
      id: "next",
      name: "Label next",
      about: "Labels for these photos would help most. Confirm or change each, from the first on.",
      photos: data.suggested.map((number) => photos[number]),
    },
    {
      id: "strangers",
      name: "Strangers",
      about: "These are unlike all your classes, the strangest first. Some may need a new class.",
      photos: strangers,
      order: (a, b) => b.novelty - a.novelty,
    },
    {
      id: "decided",
      name: "Labelled here",
      about: "The photos that you have confirmed or changed on this page.",
      photos: [...decisions.keys()].map((path) => byPath.get(path)),
    },
  ];
  const unreadable = { id: "unreadable", name: "Unreadable", about: "", photos: [], errors: data.errors };
  const byClass = [...members].map(([name, own], number) => ({
    id: `class ${name}`,
    name,
    key: number < 9 ? number + 1 : null,
    about: "The most doubtful photos come first, and your own examples last.",
    photos: own,
    order: (a, b) => doubt(a) - doubt(b),
  }));
  return [...fixed, ...(data.errors.length ? [unreadable] : []), ...byClass];
}

function drawViews() {
  const buttons = views().map((each) => {
    const button = element("button", "");
    const size = (each.errors ?? each.photos).length.toLocaleString("en");
    if (each.key) button.append(element("kbd", each.key));
    button.append(element("span", each.name), element("small", size));
    button.title = each.name;
    button.setAttribute("aria-current", each.id === view.id);
    button.onclick = () => show(each);
    return button;
  });
  $("views").replaceChildren(...buttons);
  const state = saved ? "saved" : remembered ? "not saved yet" : "lost on reload unless saved";
  $("status").textContent = decisions.size ? `${count(decisions.size, "label")}, ${state}` : "";
  $("save").disabled = !decisions.size;
}

function show(chosen) {
  view = chosen;
  listed = view.order ? [...view.photos].sort(view.order) : view.photos;
  $("heading").textContent = view.name;
  $("about").textContent = listed.length || view.errors ? view.about : "There are no such photos.";
  $("errors").replaceChildren(...(view.errors ?? []).map((error) => element("li", error)));
  $("cards").replaceChildren();
  drawViews();
  drawMore();
  $("cards").firstElementChild?.focus({ preventScroll: true });
  scrollTo(0, 0);
}

// The cards.

function drawMore() {
  const drawn = $("cards").children.length;
  $("cards").append(...listed.slice(drawn, drawn + PAGE).map(makeCard));
  $("more").hidden = $("cards").children.length === listed.length;
}

function makeCard(photo) {
  const card = $("card").content.firstElementChild.cloneNode(true);
  const [image, select, button] = card.querySelectorAll("img, select, button");
  card.photo = photo;
  if (photo.picture) image.src = photo.picture;
  image.alt = card.querySelector(".file").textContent = photo.name;
  card.title = photo.path;
  image.onclick = () => ($("large").open ? $("large").close() : enlarge(photo));
  button.onclick = () => decide(photo, decisions.has(photo.path) ? null : labelOf(photo));
  let isTyping = false; // Each letter of a name may change the list's value.
  select.onkeydown = () => (isTyping = true);
  select.onpointerdown = () => (isTyping = false);
  select.onchange = () => {
    if (!isTyping) card.focus();
    if (select.value) return decide(photo, select.value);
    refresh(card);
    askForClass(photo);
  };
  refresh(card);
  return card;
}

function refresh(card) {
  const { photo } = card;
  const [facts, select, button] = card.querySelectorAll(".facts, select, button");
  const decided = decisions.has(photo.path);
  const names = classes();
  if (select.length !== names.length + 1) {
    const adding = new Option("+ New class…", ""); // Without the sign, typing "n" would choose it.
    select.replaceChildren(...names.map((name) => new Option(name, name)), adding);
  }
  select.value = labelOf(photo);
  const stranger = photo.novelty > data.strange ? ", unusual" : "";
  const guess = photo.given ? "your example" : `${percent(photo.probability)} sure${stranger}`;
  const before = photo.given ?? photo.label;
  facts.textContent = !decided ? guess : before === labelOf(photo) ? "confirmed" : `was ${before}`;
  button.textContent = decided ? "Undo" : "Confirm";
  card.className = decided ? "decided" : photo.given ? "given" : "";
}

const refreshCards = () => document.querySelectorAll("figure").forEach(refresh);
const cardOf = (photo) => $("cards").children[listed.indexOf(photo)];

function enlarge(photo) {
  const card = makeCard(photo);
  $("large").firstElementChild.replaceChildren(card);
  if (!$("large").open) $("large").showModal();
  card.focus();
}

function move(photo, steps) {
  const place = Math.min(Math.max(listed.indexOf(photo) + steps, 0), listed.length - 1);
  if (place >= $("cards").children.length) drawMore();
  if ($("large").open) enlarge(listed[place]);
  else cardOf(listed[place]).focus();
}

function onKey(event) {
  const card = event.target.closest("figure");
  if (!card || event.ctrlKey || event.metaKey || event.altKey) return;
  const { photo } = card;
  const select = card.querySelector("select");
  // An open list keeps its keys, so that a class can be found by typing its name.
  const leavesList = ["Enter", "Escape", "ArrowLeft", "ArrowRight"].includes(event.key);
  if (event.target === select && !leavesList) return;
  const columns = getComputedStyle($("cards")).gridTemplateColumns.split(" ").length;
  const choose = (label) => {
    if (label === undefined) return;
    decide(photo, label);
    move(photo, 1);
  };
  const actions = {
    ArrowLeft: () => move(photo, -1),
    ArrowRight: () => move(photo, 1),
    ArrowUp: () => move(photo, -columns),
    ArrowDown: () => move(photo, columns),
    Enter: () => choose(labelOf(photo)),
    Escape: () => (event.target === select ? card.focus() : $("large").close()),
    Backspace: () => decide(photo, null),
    " ": () => card.querySelector("img").click(),
    l: () => select.focus(),
    n: () => askForClass(photo),
  };
  for (let key = 1; key <= 9; key++) actions[key] = () => choose(classes()[key - 1]);
  const action = actions[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  if (action) {
    event.preventDefault();
    action();
  }
}

$("save").onclick = save;
$("more").onclick = drawMore;
$("new-class").onclick = () => askForClass(null);
$("cancel").onclick = () => $("naming").close();
$("close").onclick = () => $("large").close();
$("large").onclose = () => cardOf($("large").querySelector("figure").photo).focus();
addEventListener("keydown", onKey);
addEventListener("storage", () => {
  recall(); // The same page is open in another tab too.
  drawViews();
  refreshCards();
});
recall();
show(views()[0]);
