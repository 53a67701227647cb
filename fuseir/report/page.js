"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const kernelsOf = (element) => element.dataset.kernel?.split(" ") ?? [];

function reveal(pane) {
  const target = pane.querySelector(".chosen") ?? pane.querySelector(".related");
  if (!target || pane.hidden) return;
  const inner = target.getBoundingClientRect();
  const outer = pane.getBoundingClientRect();
  if (inner.top < outer.top || inner.top > outer.bottom - 40) pane.scrollTop += inner.top - outer.top - outer.height / 4;
  if (pane.id === "graph") pane.scrollLeft += (inner.left + inner.right - outer.left - outer.right) / 2;
}

// Marks all that came from the same source line, and tints the kernels which that line went into.
function choose(origin) {
  const line = origin.dataset.line;
  const chosen = line
    ? all(`[data-line="${line}"]`)
    : kernelsOf(origin).flatMap((kernel) => all(`:is(th, .box)[data-kernel="${kernel}"]`));
  const kernels = new Set([origin, ...chosen].flatMap(kernelsOf));
  for (const element of all(".chosen, .related")) element.classList.remove("chosen", "related");
  for (const element of chosen) element.classList.add("chosen");
  for (const element of all(".code > [data-kernel]")) {
    if (kernelsOf(element).some((kernel) => kernels.has(kernel))) element.classList.add("related");
  }
  for (const pane of all(".scroll")) if (!pane.contains(origin)) reveal(pane);
}

function showStage(button) {
  for (const tab of all("button", button.parentElement)) {
    tab.setAttribute("aria-pressed", tab === button);
    document.getElementById(tab.dataset.stage).hidden = tab !== button;
  }
  reveal(document.getElementById(button.dataset.stage));
}

const graph = document.getElementById("graph");
let zoom = 1;

function zoomBy(factor) {
  const middle = graph.scrollLeft + graph.clientWidth / 2;
  const top = graph.scrollTop;
  zoom *= factor;
  graph.style.setProperty("--zoom", zoom);
  graph.scrollTo(middle * factor - graph.clientWidth / 2, top * factor);
}

function activate(target) {
  const linked = target.closest("[data-line], [data-kernel]");
  if (target.dataset.stage) showStage(target);
  else if (target.dataset.zoom) zoomBy(Number(target.dataset.zoom));
  else if (linked) choose(linked);
}

document.addEventListener("click", (event) => activate(event.target));
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.tagName !== "BUTTON") activate(event.target);
});
// Assembly starts with its constants, which few come to read.
const assembly = document.getElementById("asm");
const firstKernel = assembly.querySelector("[data-kernel]");
if (firstKernel) assembly.scrollTop = firstKernel.offsetTop - assembly.offsetTop;
// Fit the graph's width, but keep its labels large enough to read.
zoomBy(Math.max(0.7, Math.min(1, (graph.clientWidth - 4) / graph.firstElementChild.viewBox.baseVal.width)));
