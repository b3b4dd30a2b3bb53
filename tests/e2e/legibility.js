// Lists each text on the page that is too faint for WCAG AA, runs off the screen, or is broken inside a word.
(() => {
  const paint = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const luminance = (layers) => {
    for (const colour of layers) {
      paint.fillStyle = colour;
      paint.fillRect(0, 0, 1, 1);
    }
    const linear = (byte) => (byte <= 10 ? byte / 3294.6 : ((byte / 255 + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = [...paint.getImageData(0, 0, 1, 1).data].map(linear);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const backgrounds = (element) => (element ? [...backgrounds(element.parentElement), getComputedStyle(element).backgroundColor] : []);

  document.querySelectorAll("details").forEach((details) => (details.open = true));
  const faults = [];
  const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const { data, parentElement } = texts.currentNode;
    if (!data.trim() || !parentElement.checkVisibility()) continue;
    const both = [luminance(backgrounds(parentElement)), luminance([getComputedStyle(parentElement).color])];
    if ((Math.max(...both) + 0.05) / (Math.min(...both) + 0.05) < 4.5) faults.push(`faint: ${data}`);
    for (const word of data.matchAll(/\w+/g)) {
      const range = new Range();
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (range.getClientRects().length > 1) faults.push(`broken: ${word[0]}`);
      if (range.getBoundingClientRect().right > document.documentElement.clientWidth) faults.push(`cut off: ${word[0]}`);
    }
  }
  return faults;
})();
