/* global FlameGraph */

// Joins the flame graph to the rest of the page.
{
  /**
   * @param {string} id
   * @returns {HTMLElement}
   */
  const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
  const search = /** @type {HTMLInputElement} */ (byId("search"));
  const all = /** @type {HTMLInputElement | null} */ (document.getElementById("all"));
  const svg = /** @type {SVGSVGElement} */ (document.querySelector("svg"));

  const graph = new FlameGraph(svg, (frame) => {
    byId("zoomed").classList.toggle("unused", frame.depth === 0);
    byId("zoomed-title").textContent = FlameGraph.title(frame);
    for (const [link, section] of [["to-table", "function"], ["to-tree", "tree"], ["to-source", "source"]]) {
      const target = `${section}-${frame.element.dataset.function}`;
      byId(link).hidden = !document.getElementById(target);
      byId(link).setAttribute("href", "#" + target);
    }
  });
  const zoomOut = () => graph.zoom(graph.frames[0]);
  byId("reset").addEventListener("click", zoomOut);
  window.addEventListener("keydown", (event) => {
    if (event.key === "Escape") zoomOut();
  });

  const filterFunctions = () => {
    const matches = FlameGraph.matcher(search.value);
    const isSearching = search.value !== "";
    byId("functions").classList.toggle("whole", isSearching || all?.checked === true);
    for (const cell of document.querySelectorAll("#functions td.name")) {
      const name = cell.getAttribute("title") ?? cell.textContent ?? "";
      cell.parentElement?.classList.toggle("unmatched", isSearching && !matches(name));
    }
  };
  all?.addEventListener("change", filterFunctions);
  search.addEventListener("input", () => {
    filterFunctions();
    const found = graph.search(search.value);
    byId("found").textContent = search.value ? `in ${found.toFixed(1)}% of the graph` : "";
  });

  /** @param {string} number That of a function, whose frames are highlighted. */
  const showInGraph = (number) => {
    zoomOut();
    const found = graph.highlight((frame) => frame.element.dataset.function === number);
    byId("found").textContent = `in ${found.toFixed(1)}% of the graph`;
    const frames = graph.frames.filter((frame) => frame.element.dataset.function === number);
    frames.sort((one, other) => other.width - one.width);
    frames[0]?.element.scrollIntoView({ block: "center" });
  };

  const followLink = () => {
    const [section, number] = location.hash.slice(1).split("-");
    if (section === "graph" && number) showInGraph(number);
    const row = section === "tree" && number ? document.getElementById(`tree-${number}`) : null;
    for (let branch = row?.closest("details"); branch; branch = branch.parentElement?.closest("details")) {
      branch.open = true;
    }
    row?.scrollIntoView({ block: "center" });
  };
  window.addEventListener("hashchange", followLink);
  followLink();
}
