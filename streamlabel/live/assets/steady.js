// Each refresh builds the page anew. These keep the reader's place and selection through that.

// A card that shrank would move all below it, so none does until the window's width changes.
function holdHeights() {
  for (const card of document.querySelectorAll("[data-steady]")) card.style.minHeight = `${card.getBoundingClientRect().height}px`;
}

let heldAtWidth = innerWidth;
addEventListener("resize", () => {
  if (innerWidth === heldAtWidth) return;
  heldAtWidth = innerWidth;
  for (const card of document.querySelectorAll("[data-steady]")) card.style.minHeight = "";
});

const pathTo = (node) => (node.parentNode ? [...pathTo(node.parentNode), [...node.parentNode.childNodes].indexOf(node)] : []);
const nodeAt = (path) => path.reduce((node, place) => node?.childNodes[place], document);

// Returns a function that selects the same again, if its two ends are still there and read the same.
function saveSelection() {
  const selection = getSelection();
  if (selection.isCollapsed) return () => {};
  const { anchorNode, anchorOffset, focusNode, focusOffset } = selection;
  const ends = [anchorNode, focusNode];
  const paths = ends.map(pathTo);
  return () => {
    const nodes = paths.map(nodeAt);
    const isSame = (node, end) => node?.nodeValue === ends[end].nodeValue && node.childNodes.length === ends[end].childNodes.length;
    if (nodes.every(isSame)) selection.setBaseAndExtent(nodes[0], anchorOffset, nodes[1], focusOffset);
  };
}
