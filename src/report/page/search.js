// @ts-check
// Narrows the log to the lines that hold what is typed. A link can search too: report.html#words.

const MOST_SHOWN = 2000;
const search = /** @type {HTMLInputElement} */ (document.getElementById("search"));
const found = /** @type {HTMLOutputElement} */ (document.getElementById("found"));

/** @type {{fold: HTMLDetailsElement, pane: HTMLElement, open: boolean, lines: string[]}[]} */
const parts = [...document.querySelectorAll("details")].filter((fold) => fold.className === "log").map((fold) => {
  const pane = /** @type {HTMLElement} */ (fold.lastElementChild);
  return { fold, pane, open: fold.open, lines: (pane.textContent ?? "").split("\n") };
});

/** @type {(line: string, number: number, pattern: RegExp) => (string | Node)[]} */
function marked(line, number, pattern) {
  const pieces = line.split(pattern).map((piece, index) =>
    index % 2 ? Object.assign(document.createElement("mark"), { textContent: piece }) : piece);
  return [`${number + 1}: `, ...pieces.slice(0, 200), "\n"];
}

/** @type {() => void} */
function narrow() {
  const words = search.value;
  const pattern = new RegExp(`(${words.replace(/[^\w\s]/g, "\\$&")})`, "i");
  let count = 0;
  for (const { fold, pane, open, lines } of parts) {
    const before = count;
    pane.textContent = words ? "" : lines.join("\n");
    lines.forEach((line, number) => {
      if (words && pattern.test(line) && ++count <= MOST_SHOWN) pane.append(...marked(line, number, pattern));
    });
    fold.open = words ? count > before : open;
    fold.hidden = words !== "" && count === before;
  }
  found.value = words && `${count} ${count === 1 ? "line" : "lines"}${count > MOST_SHOWN ? `, ${MOST_SHOWN} shown` : ""}`;
}

search.addEventListener("input", narrow);
if (!["", "#failures", "#pieces"].includes(location.hash)) {
  search.value = decodeURIComponent(location.hash.slice(1));
  narrow();
  search.scrollIntoView();
}
