// Keyboard shortcuts. A shortcut only focuses a decision button, so no single key press submits a decision.

const HEADER_HEIGHT_PX = 60;

/**
 * Focuses the next (`direction` 1) or previous (-1) `.nav-target`, or the first one in view if none has focus.
 * @param {number} direction
 */
function moveFocus(direction) {
  const targets = [...document.querySelectorAll("main .nav-target")].filter((target) => target.checkVisibility());
  const currentIndex = document.activeElement ? targets.indexOf(document.activeElement) : -1;
  const nextTarget =
    currentIndex < 0
      ? targets.find((target) => target.getBoundingClientRect().top >= HEADER_HEIGHT_PX)
      : targets[currentIndex + direction];
  if (nextTarget instanceof HTMLElement) nextTarget.focus();
}

/** Handles `j`, `k` and Escape. Any other key activates the element whose `data-key` attribute matches it. */
export function registerShortcuts() {
  document.addEventListener("keydown", (event) => {
    const { target, key } = event;
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    if (hasModifier || event.isComposing || document.querySelector("dialog[open]")) return;
    if (target instanceof HTMLElement && target.matches("input, textarea, select")) {
      if (key === "Escape") target.blur();
      return;
    }
    if (key === "j" || key === "k") {
      moveFocus(key === "j" ? 1 : -1);
    } else {
      const element = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
      if (!(element instanceof HTMLElement)) return;
      if (element.matches("input, textarea, .decision-button")) element.focus();
      else element.click();
    }
    event.preventDefault();
  });
}
