"use strict";
/* exported FlameGraph */

/**
 * @typedef {object} Frame
 * @property {SVGGElement} element
 * @property {number} start The percentage of the weight that lies to its left.
 * @property {number} width In percent.
 * @property {number} depth
 * @property {string[]} labels Its name in fewer and fewer columns.
 */

/** Zooms and searches the frames of a flame graph. */
class FlameGraph {
  /**
   * @param {SVGSVGElement} svg The element whose width the frames fill.
   * @param {(frame: Frame) => void} onZoom
   */
  constructor(svg, onZoom) {
    this.svg = svg;
    this.onZoom = onZoom;
    /** @type {string[][]} */
    const labels = JSON.parse(svg.querySelector("metadata")?.textContent ?? "[]");
    const elements = /** @type {NodeListOf<SVGGElement>} */ (svg.querySelectorAll(".frames > g"));
    /** @type {Frame[]} Each before its callees. */
    this.frames = Array.from(elements, (element) => ({
      element,
      start: parseFloat(element.children[1].getAttribute("x") ?? ""),
      width: parseFloat(element.children[1].getAttribute("width") ?? ""),
      depth: Number(element.dataset.depth),
      labels: labels[Number(element.dataset.name)],
    }));
    this.byElement = new Map(this.frames.map((frame) => [frame.element, frame]));
    this.zoomed = this.frames[0];
    svg.addEventListener("click", (event) => {
      const frame = this.frameAt(event);
      if (frame) this.zoom(frame);
    });
    window.addEventListener("resize", () => this.draw());
    this.draw();
  }

  /**
   * @param {Event} event
   * @returns {Frame | undefined} The frame under the pointer.
   */
  frameAt(event) {
    const element = event.target instanceof Element ? event.target.closest("g") : null;
    return element ? this.byElement.get(element) : undefined;
  }

  /**
   * @param {Frame} frame
   * @returns {string} Its name and its weight.
   */
  static title(frame) {
    return frame.element.children[0].textContent ?? "";
  }

  /**
   * @param {string[]} labels
   * @param {number} room In columns.
   * @returns {string}
   */
  static fitLabel(labels, room) {
    const fitting = labels.find((label) => label.length <= room);
    return fitting ?? (room < 3 ? "" : labels[labels.length - 1].slice(0, room - 1) + "…");
  }

  /** @param {Frame} frame It gets the full width. */
  zoom(frame) {
    this.zoomed = frame;
    this.draw();
    this.onZoom(frame);
  }

  draw() {
    const [columnWidth, padding] = [7.25, 3];
    const pixels = this.svg.width.baseVal.value;
    const { start, width, depth } = this.zoomed;
    for (const frame of this.frames) {
      // Middles are compared, since the edges of neighbours are rounded to the same numbers.
      const isCaller = frame.depth < depth;
      const [inner, outer] = isCaller ? [this.zoomed, frame] : [frame, this.zoomed];
      const middle = inner.start + inner.width / 2;
      const isShown = outer.start <= middle && middle <= outer.start + outer.width;
      frame.element.classList.toggle("outside", !isShown);
      frame.element.classList.toggle("caller", isCaller);
      if (!isShown) continue;
      const left = isCaller ? 0 : (100 * (frame.start - start)) / width;
      const share = isCaller ? 100 : (100 * frame.width) / width;
      const [, box, label] = frame.element.children;
      box.setAttribute("x", left + "%");
      box.setAttribute("width", share + "%");
      label.setAttribute("x", left + "%");
      const room = Math.floor(((share / 100) * pixels - 2 * padding) / columnWidth);
      label.textContent = FlameGraph.fitLabel(frame.labels, room);
    }
  }

  /**
   * @param {(frame: Frame) => boolean} isFound
   * @returns {number} The percentage of the weight that has such a frame.
   */
  highlight(isFound) {
    let [found, coveredTo] = [0, 0];
    for (const frame of this.frames) {
      if (!frame.element.classList.toggle("found", isFound(frame))) continue;
      if (frame.start + frame.width / 2 < coveredTo) continue;
      found += frame.width;
      coveredTo = frame.start + frame.width;
    }
    return found;
  }

  /**
   * A text without capitals matches in any case. It is tried as it stands, and as a pattern.
   * @param {string} text
   * @returns {(name: string) => boolean}
   */
  static matcher(text) {
    const flags = text === text.toLowerCase() ? "i" : "";
    const patterns = [new RegExp(text.replace(/[^\w\s]/g, "\\$&"), flags)];
    try {
      patterns.push(new RegExp(text, flags));
    } catch (notAPattern) {
      // The text as it stands is still looked for.
    }
    return (name) => text !== "" && patterns.some((pattern) => pattern.test(name));
  }

  /**
   * @param {string} text
   * @returns {number} The percentage of the weight that has a matching frame.
   */
  search(text) {
    const matches = FlameGraph.matcher(text);
    const figures = /( \([+-][^()]*\))? \([^()]*\)$/;
    return this.highlight((frame) => matches(FlameGraph.title(frame).replace(figures, "")));
  }
}
