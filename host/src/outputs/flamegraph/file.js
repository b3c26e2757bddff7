/* global FlameGraph */

// The buttons of a flame graph that is a file of its own. They have no text until this has run.
{
  const svg = /** @type {SVGSVGElement} */ (document.querySelector("svg svg"));
  const [reset, search, status] = ["reset", "search", "status"].map(
    (id) => /** @type {Element} */ (document.getElementById(id)),
  );
  const graph = new FlameGraph(svg, (frame) => {
    reset.textContent = frame.depth > 0 ? "Reset zoom" : "";
  });
  const ask = () => {
    const text = prompt("Search for a name or a regular expression:") ?? "";
    const found = graph.search(text);
    search.textContent = text ? `Found in ${found.toFixed(1)}%` : "Search";
  };
  search.textContent = "Search";
  search.addEventListener("click", ask);
  reset.addEventListener("click", () => graph.zoom(graph.frames[0]));
  svg.addEventListener("mouseover", (event) => {
    const frame = graph.frameAt(event);
    status.textContent = frame ? FlameGraph.title(frame) : "";
  });
  window.addEventListener("keydown", (event) => {
    if (event.key === "Escape") graph.zoom(graph.frames[0]);
    if (event.key === "/" || (event.ctrlKey && event.key === "f")) {
      event.preventDefault();
      ask();
    }
  });
}
