// The two things that every part of the console asks of the page.

/**
 * Make an element. Strings among the children become text nodes, so nothing is read as markup.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} properties or just a class name
 * @param {(Node | string)[]} children
 */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  element.append(...children);
  return element;
}

/**
 * Run a module in a worker. It starts from a blob so as to share the page's origin and cookies.
 * @param {string} module
 */
export function startWorker(module) {
  const url = URL.createObjectURL(new Blob([`import "${module}"`], { type: "text/javascript" }));
  const worker = new Worker(url, { type: "module" });
  URL.revokeObjectURL(url);
  return worker;
}
