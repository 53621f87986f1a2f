// A little Markdown: code fences, headings, inline code and bold. The rest stays as it was written.
// Text only ever becomes text nodes, so nothing that the model writes can act as HTML.

function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

// A fence that is still open runs to the end, so that code looks like code while it streams.
function blocksOf(source) {
  const blocks = [];
  let open = null;
  for (const line of source.split("\n")) {
    const [, indent, fence, language] = line.match(/^( *)(`{3,})([^`]*)$/) ?? [];
    const [, heading] = line.match(/^#{1,6} +(.+)/) ?? [];
    if (open?.tag === "pre") {
      if (fence?.length >= open.fence.length && !language.trim()) open = null;
      else open.lines.push(line.startsWith(open.indent) ? line.slice(open.indent.length) : line);
    } else if (fence) {
      open = { tag: "pre", lines: [], indent, fence };
      blocks.push(open);
    } else if (heading) {
      open = null;
      blocks.push({ tag: "h3", lines: [heading] });
    } else if (!line.trim()) {
      open = null;
    } else if (open) {
      open.lines.push(line);
    } else {
      open = { tag: "p", lines: [line] };
      blocks.push(open);
    }
  }
  return blocks;
}

// Splitting at a group puts the marked parts at the odd places.
function inlineNodes(text) {
  return text.split(/(`[^`\n]+`|\*\*[^\s*](?:[^*\n]*[^\s*])?\*\*)/).map((part, place) => {
    if (place % 2 === 0) return part;
    if (part.startsWith("`")) return element("code", part.slice(1, -1));
    return element("strong", ...inlineNodes(part.slice(2, -2)));
  });
}

function blockNode(tag, text) {
  if (tag === "pre") return element(tag, element("code", text));
  const node = element(tag, ...inlineNodes(text));
  node.dir = "auto";
  return node;
}

const sourceOfNode = new WeakMap();

// `source` only grows. Finished blocks keep their nodes, and so the reader's selection.
function renderMarkdown(source, parent) {
  blocksOf(source).forEach(({ tag, lines }, place) => {
    const text = lines.join("\n");
    const old = parent.children[place];
    if (old?.localName === tag && sourceOfNode.get(old) === text) return;
    const node = blockNode(tag, text);
    sourceOfNode.set(node, text);
    if (old) old.replaceWith(node);
    else parent.append(node);
  });
}
