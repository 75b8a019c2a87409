// The review page. Names reach the document only as text, never as markup.

const PAGE_SIZE = 60; // only this many cards are in the document at a time
const SUGGESTION_COUNT = 3;
const STORAGE_PREFIX = "cdfsl-review:";

const getElement = (id) => document.getElementById(id);
const { classNames, formulaPrefixes, supports, queries } = JSON.parse(getElement("data").text);
const cards = getElement("cards");

const decisions = new Map(); // query -> the reviewer's label, or null for none of the classes
const undoStack = []; // [query, its previous decision]
let filteredQueries = queries;
let activeIndex = 0; // in `filteredQueries`
let pageStart = 0;
let filterLabels = []; // the label of each option of the class filter
let hasUnsavedDecisions = false;

// Decisions

function getLabel(query) {
  return decisions.has(query) ? decisions.get(query) : query.label;
}

function getStatus(query) {
  if (!decisions.has(query)) return "unreviewed";
  return decisions.get(query) === query.label ? "confirmed" : "corrected";
}

/** Returns the classifier's labels and the reviewer's new ones. */
function listClasses() {
  return [...new Set([...classNames, ...decisions.values()])].filter((label) => label !== null);
}

/** Returns a string that is equal for all spellings of a class, as `get_class_key` does. */
function getClassKey(label) {
  return label.normalize("NFKC").trim().toLowerCase();
}

function loadDecisions() {
  try {
    for (const query of queries) {
      const stored = localStorage.getItem(STORAGE_PREFIX + query.key);
      if (stored === null) decisions.delete(query);
      else decisions.set(query, JSON.parse(stored));
    }
  } catch {
    getElement("storage-warning").hidden = false;
  }
}

/** Stores `label` for `query`, or makes it unreviewed if `label` is undefined. */
function storeDecision(query, label) {
  if (label === undefined) decisions.delete(query);
  else decisions.set(query, label);
  try {
    // One item for each image, so that two tabs do not overwrite each other's decisions.
    if (label === undefined) localStorage.removeItem(STORAGE_PREFIX + query.key);
    else localStorage.setItem(STORAGE_PREFIX + query.key, JSON.stringify(label));
  } catch {
    hasUnsavedDecisions = true;
    getElement("storage-warning").hidden = false;
  }
}

/** Gives the active query the decision `label`, as for `storeDecision`. */
function setDecision(label) {
  const query = filteredQueries[activeIndex];
  undoStack.push([query, decisions.get(query)]);
  storeDecision(query, label);
  updateCard(cards.children[activeIndex - pageStart], query);
  updateProgress();
}

function undoDecision() {
  if (!undoStack.length) return;
  const [query, label] = undoStack.pop();
  storeDecision(query, label);
  renderPage();
  const index = filteredQueries.indexOf(query);
  activateCard(index < 0 ? activeIndex : index);
}

function downloadLabels(fileName, selectedQueries) {
  const rows = selectedQueries.map((query) => [
    query.path,
    getLabel(query) ?? "",
    getStatus(query),
  ]);
  downloadSheet(fileName, [["path", "label", "review_status"], ...rows], formulaPrefixes);
  hasUnsavedDecisions = false;
}

// Rendering

function listSuggestions(query) {
  const labels = new Set([query.label, ...query.alternatives]);
  labels.delete(null);
  return [...labels].slice(0, SUGGESTION_COUNT);
}

function createButton(text, onClick) {
  const button = document.createElement("button");
  button.textContent = text;
  button.addEventListener("click", onClick);
  return button;
}

/** Shows `image`, a query or a support, in `figure`, with its last `partCount` path components. */
function fillFigure(figure, image, captionPrefix, partCount) {
  const separator = image.path.startsWith("/") ? "/" : "\\";
  const name = image.path.split(separator).slice(-partCount).join(separator);
  figure.querySelector("figcaption").textContent = captionPrefix + name;
  figure.title = image.path;
  const link = figure.querySelector("a");
  if (image.thumbnail) {
    link.href = image.url;
    link.querySelector("img").src = `data:image/webp;base64,${image.thumbnail}`;
  } else {
    link.textContent = "Missing or unreadable";
  }
}

function createCard(query, index) {
  const card = getElement("card-template").content.firstElementChild.cloneNode(true);
  fillFigure(card.querySelector(".query"), query, "", 1);
  const figure = card.querySelector(".support");
  if (query.supportIndex === null) figure.remove();
  else fillFigure(figure, supports[query.supportIndex], "Nearest: ", 2);

  const isRejected = query.label === null;
  const prediction = `${query.label} · ${Math.round(100 * query.confidence)}%`;
  card.querySelector(".prediction").textContent = isRejected ? "No label" : prediction;
  if (isRejected || query.isUnfamiliar) {
    card.querySelector(".doubt").textContent = isRejected ? "rejected" : "unfamiliar";
  }
  // Safari does not focus a button on a click, so focus alone does not give the active card.
  for (const type of ["focusin", "click"]) {
    card.addEventListener(type, () => (activeIndex = index), { capture: true });
  }
  updateCard(card, query);
  return card;
}

/** Shows the decision for `query` on its `card`. */
function updateCard(card, query) {
  const decision = decisions.get(query);
  const suggestions = listSuggestions(query);
  const choices = suggestions.map((label, index) => [label, index + 1]);
  if (typeof decision === "string" && !suggestions.includes(decision)) choices.push([decision]);
  choices.push([null, 0]);

  const buttons = choices.map(([label, shortcut]) => {
    const isChosen = label === decision;
    const button = createButton(label ?? "None of these", () => {
      setDecision(isChosen ? undefined : label);
      card.focus({ preventScroll: true });
    });
    button.setAttribute("aria-pressed", isChosen);
    if (shortcut !== undefined) button.dataset.key = shortcut;
    return button;
  });
  card.querySelector(".choices").replaceChildren(...buttons, createButton("Other…", openDialog));
  card.querySelector(".status").textContent = decisions.has(query) ? getStatus(query) : "";
  card.classList.toggle("reviewed", decisions.has(query));
}

function updateProgress() {
  const [reviewed, total] = [decisions.size, queries.length].map((n) => n.toLocaleString("en"));
  getElement("progress").textContent = `${reviewed} of ${total} reviewed`;
  getElement("download-reviewed").disabled = decisions.size === 0;

  const filter = getElement("class-filter");
  const selectedLabel = filterLabels[filter.selectedIndex];
  filterLabels = [...new Set([undefined, null, ...listClasses(), selectedLabel])];
  const names = ["All labels", "No label", ...filterLabels.slice(2)];
  filter.replaceChildren(...names.map((name) => new Option(name)));
  filter.selectedIndex = filterLabels.indexOf(selectedLabel);
}

function renderPage() {
  pageStart = activeIndex - (activeIndex % PAGE_SIZE);
  const page = filteredQueries.slice(pageStart, pageStart + PAGE_SIZE);
  cards.replaceChildren(...page.map((query, offset) => createCard(query, pageStart + offset)));
  const pageEnd = pageStart + page.length;
  const range = `${pageStart + 1}–${pageEnd} of ${filteredQueries.length}`;
  getElement("page-range").textContent = page.length ? range : "No images match";
  getElement("previous-page").disabled = pageStart === 0;
  getElement("next-page").disabled = pageEnd === filteredQueries.length;
  updateProgress();
}

/** Focuses the card at `index` of `filteredQueries`, and changes the page if necessary. */
function activateCard(index) {
  activeIndex = Math.max(0, Math.min(index, filteredQueries.length - 1));
  if (activeIndex < pageStart || activeIndex >= pageStart + PAGE_SIZE) renderPage();
  const card = cards.children[activeIndex - pageStart];
  card?.focus({ preventScroll: true });
  card?.scrollIntoView({ block: "nearest" });
}

/** Selects the queries to show. A card stays after a decision, so that the layout does not shift. */
function applyFilters() {
  const status = getElement("status-filter").value;
  const label = filterLabels[getElement("class-filter").selectedIndex];
  const text = getClassKey(getElement("path-filter").value);
  filteredQueries = queries.filter(
    (query) =>
      (!status || getStatus(query) === status) &&
      (label === undefined || getLabel(query) === label) &&
      getClassKey(query.path).includes(text),
  );
  activeIndex = 0;
  renderPage();
}

// The class dialog

function openDialog() {
  getElement("class-search").value = "";
  renderClassOptions();
  getElement("class-dialog").showModal();
}

/** Lists the classes that match the search text, then a new class. Enter chooses the first. */
function renderClassOptions() {
  const text = getElement("class-search").value.trim();
  const key = getClassKey(text);
  const matches = listClasses().filter((label) => getClassKey(label).includes(key));
  const exactMatch = matches.find((label) => getClassKey(label) === key);
  const options = matches.filter((label) => label !== exactMatch).map((label) => [label, label]);
  if (exactMatch) options.unshift([exactMatch, exactMatch]);
  else if (text) options.push([text, `New class: ${text}`]);

  const buttons = options.map(([label, caption]) =>
    createButton(caption, (event) => {
      event.preventDefault();
      const index = activeIndex;
      setDecision(label);
      getElement("class-dialog").close();
      activateCard(index + 1);
    }),
  );
  getElement("class-options").replaceChildren(...buttons);
}

function handleDialogKey(event) {
  const search = getElement("class-search");
  if (event.key === "Enter" && event.target === search && !search.value.trim()) {
    event.preventDefault(); // an empty search would choose an arbitrary class
  }
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  const controls = [search, ...getElement("class-options").children];
  controls[controls.indexOf(event.target) + step]?.focus();
  event.preventDefault();
}

// Events

function handleShortcut(event) {
  const query = filteredQueries[activeIndex];
  if (!query || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.closest("input, select, dialog")) return;
  const index = activeIndex;
  const columnCount = getComputedStyle(cards).gridTemplateColumns.split(" ").length;
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columnCount, ArrowDown: columnCount };
  const labels = { 0: null };
  listSuggestions(query).forEach((label, rank) => (labels[rank + 1] = label));
  if (!event.target.closest("button, a")) labels.Enter = getLabel(query);

  if (event.key in steps) {
    activateCard(index + steps[event.key]);
  } else if (event.key in labels) {
    if (event.repeat) return; // a held key would mark images that nobody has seen as reviewed
    setDecision(labels[event.key]);
    activateCard(index + 1);
  } else if (event.key === "/") {
    openDialog();
  } else if (event.key.toLowerCase() === "u") {
    undoDecision();
  } else {
    return;
  }
  event.preventDefault();
}

function addListener(id, type, listener) {
  getElement(id).addEventListener(type, listener);
}

addListener("download-reviewed", "click", () => {
  downloadLabels("reviewed-labels.csv", queries.filter((query) => decisions.has(query)));
});
addListener("download-all", "click", () => downloadLabels("all-labels.csv", queries));
addListener("previous-page", "click", () => activateCard(pageStart - PAGE_SIZE));
addListener("next-page", "click", () => activateCard(pageStart + PAGE_SIZE));
addListener("status-filter", "change", applyFilters);
addListener("class-filter", "change", applyFilters);
addListener("path-filter", "input", applyFilters);
addListener("class-search", "input", renderClassOptions);
addListener("class-dialog", "keydown", handleDialogKey);
addListener("cancel-dialog", "click", () => getElement("class-dialog").close());
addEventListener("keydown", handleShortcut);
addEventListener("storage", () => {
  loadDecisions(); // another tab changed them
  renderPage();
});
addEventListener("beforeunload", (event) => {
  if (hasUnsavedDecisions) event.preventDefault();
});

loadDecisions();
applyFilters();
// Resume at the first unreviewed image, which is the first image unless the page was reloaded.
activateCard(queries.findIndex((query) => !decisions.has(query)));
